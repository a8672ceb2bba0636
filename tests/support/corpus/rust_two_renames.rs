// Two files must change together.
// cause: not-atomic
// schedule: commit
// setup: echo old > a; echo old > b
// recover: cat a b | uniq
use std::fs;

fn main() -> std::io::Result<()> {
    for name in ["a.tmp", "b.tmp"] {
        fs::write(name, "new\n")?;
        fs::File::open(name)?.sync_all()?;
    }
    fs::rename("a.tmp", "a")?; // the fault
    fs::rename("b.tmp", "b")?;
    fs::File::open(".")?.sync_all()
}
