// It does not sync the directory after a removal.
// cause: directory-not-synced
// recover: if [ -e value ]; then echo old; else echo new; fi
use std::fs;

fn main() -> std::io::Result<()> {
    fs::write("debug.log", "removing")?;
    fs::remove_file("value")?; // the fault
    fs::rename("debug.log", "debug.log.1")
}
