//! Runs the command, and judges how it ended.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};
use std::{env, io};

use anyhow::{Result, anyhow, bail};
use rustix::io::ioctl_fionread;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, stderr};
use tokio::process::{Child, Command};
use tokio::task::{Id, JoinSet};

use super::environment::Environment;

/// As much of an error as the broker keeps.
const REASON_BYTES: usize = 4096;

pub struct Job {
    pub body: Vec<u8>,
    pub environment: Environment,
}

/// A failure comes with its reason.
pub type Verdict = Result<(), String>;

/// The jobs that run, whichever connection their messages came on.
pub struct Jobs {
    program: OsString,
    arguments: Vec<OsString>,
    tasks: JoinSet<Verdict>,
    has_started: bool,
    /// Why the command did not start, if it ever did not. That is no message's fault.
    breakage: Option<String>,
}

impl Jobs {
    /// Looks for the program now, so that a typing mistake costs no message an attempt.
    pub fn new(command: &[OsString]) -> Result<Self> {
        let (program, arguments) = command.split_first().expect("clap requires a command");
        let path = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        if which::which_in(program, Some(path), ".").is_err() {
            bail!("cannot run {program:?}: no executable file of that name was found");
        }
        Ok(Self {
            program: program.clone(),
            arguments: arguments.to_vec(),
            tasks: JoinSet::new(),
            has_started: false,
            breakage: None,
        })
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether the command has been seen to start.
    pub fn is_proven(&self) -> bool {
        self.has_started
    }

    pub fn is_broken(&self) -> bool {
        self.breakage.is_some()
    }

    pub fn check(&self) -> Result<()> {
        self.breakage.clone().map_or(Ok(()), |reason| Err(anyhow!(reason)))
    }

    /// A job that cannot start ends at once, as a failure.
    pub fn start(&mut self, job: Job) -> Id {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::piped()).stderr(Stdio::piped());
        job.environment.apply(&mut command);
        // In a group of its own, Ctrl-C does not reach it, and a kill reaches its children.
        match command.process_group(0).spawn() {
            Ok(child) => {
                self.has_started = true;
                self.tasks.spawn(attend(Group(child), job)).id()
            }
            Err(error) => {
                let reason = format!("cannot run {:?}: {error}", self.program);
                self.breakage = Some(reason.clone());
                self.tasks.spawn(async { Err(reason) }).id()
            }
        }
    }

    /// `None` if no job runs. It is cancel safe.
    pub async fn next_ended(&mut self) -> Option<(Id, Verdict)> {
        Some(self.tasks.join_next_with_id().await?.expect("a job's task does not panic"))
    }

    /// Returns how many there were.
    pub async fn kill(&mut self) -> usize {
        while self.tasks.try_join_next().is_some() {}
        let running = self.tasks.len();
        self.tasks.shutdown().await;
        running
    }
}

/// A command and what it has started, killed if this is dropped while the command runs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn attend(mut group: Group, Job { body, environment }: Job) -> Verdict {
    let mut input = group.0.stdin.take().expect("it is piped");
    // A command is free not to read its input.
    let feeding = tokio::spawn(async move { input.write_all(&body).await });
    let mut tail = Tail::default();
    let status = wait(&mut group.0, &mut tail).await;
    feeding.abort();
    let ending = match status {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string().replacen(':', "", 1),
        Err(error) => format!("cannot follow the command: {error}"),
    };
    pass_on(format!("warren: attempt {} failed: {ending}\n", environment.attempt).as_bytes()).await;
    Err(tail.text().unwrap_or(ending))
}

/// Waits for the command, and not for the end of its standard error: a child may keep that open.
async fn wait(child: &mut Child, tail: &mut Tail) -> io::Result<ExitStatus> {
    let mut errors = child.stderr.take().expect("it is piped");
    let mut buffer = vec![0; 16 << 10];
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            Ok(len @ 1..) = errors.read(&mut buffer) => {
                tail.push(&buffer[..len]);
                pass_on(&buffer[..len]).await;
            }
        }
    };
    // All that the command itself wrote is in the pipe by now.
    buffer.resize(ioctl_fionread(&errors)? as usize, 0);
    errors.read_exact(&mut buffer).await?;
    tail.push(&buffer);
    pass_on(&buffer).await;
    tokio::spawn(async move { copy(&mut errors, &mut stderr()).await });
    Ok(status)
}

/// A job does not fail because the worker's own standard error is closed.
async fn pass_on(bytes: &[u8]) {
    let mut out = stderr();
    let _ = out.write_all(bytes).await;
    let _ = out.flush().await;
}

/// The end of a stream.
#[derive(Default)]
struct Tail(Vec<u8>);

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        // More than is needed, so that a character cut in two here is not part of the text.
        self.0.drain(..self.0.len().saturating_sub(2 * REASON_BYTES));
    }

    fn text(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.0);
        let text = text.trim();
        let start = text.ceil_char_boundary(text.len().saturating_sub(REASON_BYTES));
        (!text.is_empty()).then(|| text[start..].to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reason_is_the_last_whole_characters_that_the_broker_keeps() {
        let mut tail = Tail::default();
        tail.push(b" \n");
        assert_eq!(tail.text(), None);

        ("€".repeat(5000) + "end\n").as_bytes().chunks(1000).for_each(|part| tail.push(part));
        assert_eq!(tail.text(), Some("€".repeat(1364) + "end"));

        tail.push(&[0xFF; REASON_BYTES]);
        assert_eq!(tail.text(), Some("\u{FFFD}".repeat(1365)));
    }
}
