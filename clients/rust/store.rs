//! It keeps each record in a file, and marks what it saves. With STYLE=hasty it leaves out the last sync.

mod marks;

use std::fs::{self, File};
use std::{env, io};

/// `None` deletes the record.
fn save(key: &str, value: Option<&str>) -> io::Result<()> {
    marks::begin(key, value);
    if let Some(text) = value {
        fs::write("new", text)?;
        File::open("new")?.sync_all()?;
        fs::rename("new", key)?;
    } else {
        fs::remove_file(key)?;
    }
    if env::var("STYLE").as_deref() != Ok("hasty") {
        File::open(".")?.sync_all()?;
    }
    marks::ack(key, value);
    Ok(())
}

fn main() -> io::Result<()> {
    save("colour", Some("dark red"))?;
    save("size", Some("large"))?;
    marks::point("both-saved");
    save("colour", None)
}
