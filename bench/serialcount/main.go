// Command serialcount is the wordcount example in plain Go, on one goroutine.
// It prints the ten most frequent words under its arguments.
package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const top = 10

var isSpace = [256]bool{' ': true, '\t': true, '\n': true, '\v': true, '\f': true, '\r': true}

// Through a pointer, a word that is known costs one lookup and no allocation.
type counts map[string]*int

func (c counts) add(text []byte) {
	start := 0
	for i, b := range text {
		if !isSpace[b] {
			continue
		}
		if word := text[start:i]; len(word) > 0 {
			n := c[string(word)]
			if n == nil {
				n = new(int)
				c[string(word)] = n
			}
			*n++
		}
		start = i + 1
	}
}

func (c counts) mostFrequent() []string {
	var best []string
	order := func(a, b string) int { return cmp.Or(*c[b]-*c[a], strings.Compare(a, b)) }
	least := 0
	for word, n := range c {
		if *n < least {
			continue
		}
		i, _ := slices.BinarySearchFunc(best, word, order)
		best = slices.Insert(best, i, word)
		if len(best) > top {
			best, least = best[:top], *c[best[top-1]]
		}
	}
	return best
}

func main() {
	c := counts{}
	for _, root := range os.Args[1:] {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			text, err := os.ReadFile(path)
			c.add(append(text, ' '))
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	for _, word := range c.mostFrequent() {
		fmt.Println(*c[word], word)
	}
}
