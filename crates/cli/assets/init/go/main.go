// Writes the mean of the numbers, one to a line, in all the files of a directory.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: average INPUT-DIRECTORY OUTPUT-FILE")
	}
	entries, err := os.ReadDir(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}

	sum, count := 0.0, 0
	for _, entry := range entries {
		path := filepath.Join(os.Args[1], entry.Name())
		text, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		for _, word := range strings.Fields(strings.TrimPrefix(string(text), "\ufeff")) {
			number, err := strconv.ParseFloat(word, 64)
			if err != nil {
				// The message leaves the word out: whoever reads it may not be meant to see it.
				log.Fatalf("%s holds something that is not a number", path)
			}
			sum += number
			count++
		}
	}
	if count == 0 {
		log.Fatal("there are no numbers")
	}

	log.Printf("read %d numbers", count)
	mean := fmt.Sprintf("%.2f\n", sum/float64(count))
	if err := os.WriteFile(os.Args[2], []byte(mean), 0o644); err != nil {
		log.Fatal(err)
	}
}
