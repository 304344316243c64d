//! Runs the `warren` binary.

use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::in_time;

/// The command, in this folder and with none of the developer's own variables.
pub fn warren(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warren"));
    command.current_dir(folder).env_clear().kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn finish(command: &mut Command, input: &str) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    in_time(child.stdin.take().unwrap().write_all(input.as_bytes())).await.unwrap();
    let output = in_time(child.wait_with_output()).await.unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Finished {
    #[track_caller]
    pub fn assert_succeeded(&self) {
        assert_eq!(self.code, Some(0), "{self:?}");
    }

    /// A failure is one line that holds all these words, and a non-zero exit.
    #[track_caller]
    pub fn assert_failed_saying(&self, words: &[&str]) {
        assert!(matches!(self.code, Some(1..=5)), "{self:?}");
        assert_eq!((self.stdout.as_str(), self.stderr.lines().count()), ("", 1), "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:?}");
        }
    }
}
