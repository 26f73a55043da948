package main

import (
	"bytes"
	"image"
	"image/color"
	"image/png"
	"os"
)

// writePNG draws temperatures from 0 to 1 as black through red and yellow to white.
func writePNG(path string, plate []float64, size int) error {
	img := image.NewRGBA(image.Rect(0, 0, size, size))
	for i, temperature := range plate {
		channel := func(from float64) uint8 { return uint8(255 * min(max(3*temperature-from, 0), 1)) }
		img.SetRGBA(i%size, i/size, color.RGBA{R: channel(0), G: channel(1), B: channel(2), A: 255})
	}
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, img); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o644)
}
