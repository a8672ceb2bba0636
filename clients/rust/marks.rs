//! Marks for the power-loss testbed. Any thread may call these.
//!
//! Each returns once the host has placed the mark. Outside the testbed they do nothing. A refused mark panics.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

const SOCKET: &str = "/run/testbed/marks";

/// This value is about to be stored. `None` stands for a deletion.
pub fn begin(key: &str, value: Option<&str>) {
    send("begin", key, value.unwrap_or("--deleted"));
}

/// It is saved: from now on it must survive a crash.
pub fn ack(key: &str, value: Option<&str>) {
    send("ack", key, value.unwrap_or("--deleted"));
}

/// A named place, at which a plan can ask for a crash.
pub fn point(name: &str) {
    send("point", name, "");
}

fn send(verb: &str, key: &str, value: &str) {
    let is_plain = !key.is_empty() && !key.contains(char::is_whitespace) && !value.contains('\n');
    assert!(is_plain, "mark: a key is one word, and a value is one line");
    if !Path::new(SOCKET).exists() {
        return;
    }
    let mut host = UnixStream::connect(SOCKET).expect("mark: cannot reach the host");
    let line = format!("{} {} {}", verb, key, value);
    writeln!(host, "{}", line.trim_end()).expect("mark: cannot reach the host");
    let mut answer = String::new();
    BufReader::new(host).read_line(&mut answer).expect("mark: the host did not answer");
    assert!(answer == "ok\n", "mark: the host did not take it: {}", answer);
}
