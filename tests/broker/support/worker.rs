//! A `warren work` process whose command is a shell script, and a way to cut it off.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Process, eventually, in_time, warren};

/// A script's `await FILE` waits for [`Worker::create`], or for the end of the test.
const PRELUDE: &str = r#"await() { until [ -e "$1" ] || [ ! -e stdout ]; do sleep 0.01; done; }"#;

pub struct Worker {
    child: Child,
    folder: TempDir,
}

impl Worker {
    /// `words` are the queue and any flags.
    pub fn start(url: &str, words: &str, script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let output = |name| File::create(folder.path().join(name)).unwrap();
        let mut command = warren(folder.path());
        command.env("WARREN_URL", url).arg("work").args(words.split(' '));
        // As if it were itself run by a worker.
        command.env("WARREN_REPLY_TO", "inherited").env("WARREN_HEADER_STALE", "inherited");
        command.args(["--", "sh", "-c", &format!("{PRELUDE}\n{script}")]);
        let child = command.stdout(output("stdout")).stderr(output("stderr")).spawn().unwrap();
        Self { child, folder }
    }

    pub fn create(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// Of `stdout`, `stderr`, or a file that the script has written.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
    }

    /// Waits for at least so many lines of standard output, and returns all that there are.
    pub async fn output(&self, lines: usize) -> Vec<String> {
        let enough = async || Some(self.lines("stdout")).filter(|found| found.len() >= lines);
        eventually(&format!("{lines} lines from the worker"), enough).await
    }

    pub async fn wait_for_error(&self, words: &str) {
        let found = async || self.lines("stderr").into_iter().find(|line| line.contains(words));
        eventually(words, found).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        in_time(self.child.wait()).await.unwrap().code()
    }

    /// SIGTERM, which must end it with success. Its acks are then on disk.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (output, errors) = (self.lines("stdout"), self.lines("stderr"));
            eprintln!("A worker wrote {output:.200?} and said {errors:.200?}");
        }
    }
}

/// One address for a broker, on whichever port a restart has put it.
pub struct Relay {
    pub url: String,
    cuts: watch::Sender<()>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(broker: &Process) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("amqp://{}", listener.local_addr().unwrap());
        let (places, cuts, mut task) =
            (broker.places.clone(), watch::Sender::new(()), JoinSet::new());
        let subscriber = cuts.clone();
        task.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (address, mut cut) = (places.address("amqp"), subscriber.subscribe());
                tokio::spawn(async move {
                    let mut broker = TcpStream::connect(address?).await.ok()?;
                    tokio::select! {
                        _ = copy_bidirectional(&mut client, &mut broker) => Some(()),
                        _ = cut.changed() => None,
                    }
                });
            }
        });
        Self { url, cuts, _task: task }
    }

    /// Ends the connections that there are now.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}
