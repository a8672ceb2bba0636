// The index is synced before the data to which it points.
// cause: wrong-order
// setup: echo old > index; echo nil > data
// recover: if grep -q new index; then cat data; else echo old; fi
package main

import "os"

func main() {
	data, _ := os.OpenFile("data", os.O_WRONLY, 0)
	index, _ := os.OpenFile("index", os.O_WRONLY, 0)
	data.WriteString("new\n") // the fault
	os.WriteFile("debug.log", []byte("indexing"), 0o644)
	index.WriteString("new\n")
	index.Sync()
	data.Sync()
}
