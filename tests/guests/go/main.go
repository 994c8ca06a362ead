// Counts the words in each file under a directory, concurrently, and writes the counts as gzipped JSON.
package main

import (
	"compress/gzip"
	"encoding/json"
	"io/fs"
	"log"
	"os"
	"regexp"
	"sync"
	"time"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	input, word := os.DirFS(os.Args[1]), regexp.MustCompile(`\pL+`)
	counts := map[string]int{}
	var lock sync.Mutex
	var group sync.WaitGroup
	check(fs.WalkDir(input, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		group.Add(1)
		go func() {
			defer group.Done()
			time.Sleep(time.Millisecond)
			text, err := fs.ReadFile(input, path)
			check(err)
			lock.Lock()
			defer lock.Unlock()
			for _, found := range word.FindAllString(string(text), -1) {
				counts[found]++
			}
		}()
		return nil
	}))
	group.Wait()

	file, err := os.Create(os.Args[2] + ".partial")
	check(err)
	packer := gzip.NewWriter(file)
	check(json.NewEncoder(packer).Encode(counts))
	check(packer.Close())
	check(file.Close())
	check(os.Rename(file.Name(), os.Args[2]))
}
