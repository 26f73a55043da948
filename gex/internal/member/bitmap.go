package member

func bitmapSize(members int) int { return (members + 7) / 8 }

// bitmapOf returns a bit for each member, in their order, which is set if the member is chosen.
func bitmapOf(members []int, chosen func(rank int) bool) []byte {
	bitmap := make([]byte, bitmapSize(len(members)))
	for i, rank := range members {
		if chosen(rank) {
			bitmap[i/8] |= 1 << (i % 8)
		}
	}
	return bitmap
}

// covers says whether every bit of part is set in whole, which is as long.
func covers(whole, part []byte) bool {
	for i, bits := range part {
		if bits&^whole[i] != 0 {
			return false
		}
	}
	return true
}
