// It switches a symbolic link, and does not sync the directory.
// cause: directory-not-synced
// setup: ln -s old current
// recover: readlink current
package main

import "os"

func main() {
	os.WriteFile("debug.log", []byte("switching"), 0o644)
	os.Symlink("new", "current.tmp")
	os.Rename("current.tmp", "current") // the fault
}
