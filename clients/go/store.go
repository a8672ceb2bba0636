// It keeps each record in a file, and marks what it saves. With STYLE=hasty it leaves out the last sync.
package main

import (
	"log"
	"os"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func sync(path string) {
	file, err := os.Open(path)
	must(err)
	must(file.Sync())
	must(file.Close())
}

func save(key, value string) {
	MarkBegin(key, value)
	if value == MarkDeleted {
		must(os.Remove(key))
	} else {
		must(os.WriteFile("new", []byte(value), 0o644))
		sync("new")
		must(os.Rename("new", key))
	}
	if os.Getenv("STYLE") != "hasty" {
		sync(".")
	}
	MarkAck(key, value)
}

func main() {
	save("colour", "dark red")
	save("size", "large")
	MarkPoint("both-saved")
	save("colour", MarkDeleted)
}
