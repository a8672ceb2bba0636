// Marks for the power-loss testbed. Any goroutine may call these.
//
// Each returns once the host has placed the mark. Outside the testbed they do nothing. A refused mark panics.
package main

import (
	"bufio"
	"net"
	"os"
	"strings"
	"unicode"
)

const marksSocket = "/run/testbed/marks"

// MarkBegin says that this value is about to be stored.
func MarkBegin(key, value string) { sendMark("begin", key, value) }

// MarkAck says that it is saved: from now on it must survive a crash.
func MarkAck(key, value string) { sendMark("ack", key, value) }

// MarkDeleted is the value of a key that is deleted.
const MarkDeleted = "--deleted"

// MarkPoint names a place, at which a plan can ask for a crash.
func MarkPoint(name string) { sendMark("point", name, "") }

func sendMark(verb, key, value string) {
	if key == "" || strings.IndexFunc(key, unicode.IsSpace) >= 0 || strings.Contains(value, "\n") {
		panic("mark: a key is one word, and a value is one line")
	}
	if _, err := os.Stat(marksSocket); os.IsNotExist(err) {
		return
	}
	host, err := net.Dial("unix", marksSocket)
	if err != nil {
		panic(err)
	}
	defer host.Close()
	if _, err := host.Write([]byte(strings.TrimSuffix(verb+" "+key+" "+value, " ") + "\n")); err != nil {
		panic(err)
	}
	if answer, _ := bufio.NewReader(host).ReadString('\n'); answer != "ok\n" {
		panic("mark: the host did not take it: " + answer)
	}
}
