// It writes, and never syncs.
// cause: file-not-synced
// flags: -O
use std::io::Write;

fn main() -> std::io::Result<()> {
    let mut file = std::fs::OpenOptions::new().write(true).open("value")?;
    writeln!(file, "new")?; // the fault
    std::fs::write("debug.log", "done")
}
