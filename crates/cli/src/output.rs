//! What a command prints.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu::Error;
use serde_json::Value;

/// Whether `--json` was given.
pub(crate) static JSON: AtomicBool = AtomicBool::new(false);

/// A result, for people and as JSON.
#[derive(Default)]
pub(crate) struct Output {
    pub text: String,
    /// `None` if the text is data, which is printed either way.
    pub json: Option<Value>,
    pub failed: bool,
}

impl Output {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json: Some(json), failed: false }
    }

    /// Text in another format, which `--json` wraps under `key`.
    pub fn document(key: &str, text: String) -> Self {
        let json = serde_json::json!({key: text});
        Self::new(text, json)
    }

    /// What `--json` prints in place of a result. People read the cause on stderr.
    pub fn error(cause: &dyn std::fmt::Display) -> Self {
        Self::new(String::new(), serde_json::json!({"error": cause.to_string()}))
    }

    /// Returns the exit status.
    pub fn print(self) -> Result<u8, Error> {
        stream(|out| match self.json.filter(|_| JSON.load(Relaxed)) {
            Some(json) => writeln!(out, "{json}"),
            None => out.write_all(self.text.as_bytes()),
        })?;
        Ok(self.failed.into())
    }
}

/// Writes to stdout. A reader that has seen enough, as `head` does, is no error.
pub(crate) fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Users' text with control characters made visible, so that it cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|char| if char.is_control() && char != '\n' { char.escape_default().to_string() } else { char.into() })
        .collect()
}
