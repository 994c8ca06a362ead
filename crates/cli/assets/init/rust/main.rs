//! Writes the mean of the numbers, one to a line, in all the files of a directory.

use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().collect();
    if args.len() != 3 {
        return Err("usage: average INPUT-DIRECTORY OUTPUT-FILE".into());
    }

    let (mut sum, mut count) = (0.0, 0u64);
    for entry in fs::read_dir(&args[1])? {
        let path = entry?.path();
        let text = fs::read_to_string(&path)?;
        for word in text.trim_start_matches('\u{feff}').split_whitespace() {
            // The message leaves the word out: whoever reads it may not be meant to see it.
            let unreadable = |_| format!("{} holds something that is not a number", path.display());
            sum += word.parse::<f64>().map_err(unreadable)?;
            count += 1;
        }
    }
    if count == 0 {
        return Err("there are no numbers".into());
    }

    eprintln!("read {count} numbers");
    fs::write(&args[2], format!("{:.2}\n", sum / count as f64))?;
    Ok(())
}
