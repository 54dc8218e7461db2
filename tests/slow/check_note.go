// Reads a verifier key, a note and a log's entries as JSON. Opens the note with Go's own library, and prints its text
// and then the root that the library computes for the entries.
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	var given struct {
		Key, Note string
		Entries   [][]byte
		Index     int64
		Path      []tlog.Hash
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&given))
	opened := must(note.Open([]byte(given.Note), note.VerifierList(must(note.NewVerifier(given.Key)))))
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, err error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	for index, entry := range given.Entries {
		stored = append(stored, must(tlog.StoredHashes(int64(index), entry, reader))...)
	}
	size := int64(len(given.Entries))
	root := must(tlog.TreeHash(size, reader))
	must(0, tlog.CheckRecord(given.Path, size, root, given.Index, tlog.RecordHash(given.Entries[given.Index])))
	fmt.Print(opened.Text, root)
}
