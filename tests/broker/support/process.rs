//! A `warren serve` process in a folder of its own, killed when it is dropped.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sysinfo::{ProcessesToUpdate, System};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::queue::Queue;
use super::{Api, Client, Finished, Sqs, eventually, finish, in_time, warren};

const LOG_FILE: &str = "stderr.log";
const READY: &str = "health/checks/ready-to-serve-clients";

pub struct Process {
    child: Option<Child>,
    folder: TempDir,
    pub places: Places,
}

/// The latest start-up line of a process, over all of its lives. It is empty between them.
#[derive(Clone, Default)]
pub struct Places(watch::Sender<String>);

impl Places {
    /// Where it listens for `amqp`, `http` or `cluster`.
    pub fn address(&self, scheme: &str) -> Option<SocketAddr> {
        let (line, prefix) = (self.0.borrow(), format!("{scheme}://"));
        Some(line.split(' ').find_map(|word| word.strip_prefix(&prefix))?.parse().unwrap())
    }
}

impl Process {
    /// The folder is its working directory. It has yet to be launched.
    pub fn new(folder: TempDir) -> Self {
        Self { child: None, folder, places: Places::default() }
    }

    /// `warren serve`, on ports that the system picks.
    pub fn command(folder: &Path) -> Command {
        let mut command = warren(folder);
        command.arg("serve").envs(
            ["WARREN_AMQP_LISTEN", "WARREN_HTTP_LISTEN", "WARREN_SQS_LISTEN"]
                .map(|name| (name, "127.0.0.1:0")),
        );
        command
    }

    /// Returns once it listens.
    pub async fn launch(&mut self, flags: &[&str], variables: &[(&str, &str)]) {
        let log = File::options().create(true).append(true).open(self.folder().join(LOG_FILE));
        let mut command = Self::command(self.folder());
        command.args(flags).envs(variables.iter().copied());
        let child =
            self.child.insert(command.stdout(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap());
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let line = in_time(lines.next_line()).await.unwrap();
        let places = self.places.0.clone();
        places.send_replace(line.unwrap_or_else(|| panic!("the broker ended: {}", self.log())));
        // A node that repairs itself starts again, on new ports.
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                places.send_replace(line);
            }
        });
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        let ended = self.child.as_mut().unwrap().try_wait().unwrap();
        assert_eq!(ended, None, "the broker had already ended");
        self.signal(Signal::KILL);
        self.exit_code().await;
    }

    /// SIGTERM, which must end it with success.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }

    /// Waits for it to end by itself, and returns its exit code.
    pub async fn exit_code(&mut self) -> Option<i32> {
        let status = in_time(self.child.take().unwrap().wait()).await.unwrap();
        self.places.0.send_replace(String::new());
        status.code()
    }

    /// Runs another `warren` command, which finds this broker and its data folder.
    pub async fn run(&self, words: &[&str], input: &str) -> Finished {
        let mut command = warren(self.folder());
        if self.is_running() {
            command
                .env("WARREN_URL", self.url())
                .env("WARREN_HTTP_URL", format!("http://{}", self.address("http")));
        }
        finish(command.args(words), input).await
    }

    /// The status and the body of `GET /api/PATH`, as guest. `None` if it does not listen just now.
    pub async fn try_get(&self, path: &str) -> Option<(u16, Value)> {
        self.try_request("GET", path, "").await
    }

    /// The same for any method, with JSON to send. An answer with no body gives null.
    pub async fn try_request(&self, method: &str, path: &str, json: &str) -> Option<(u16, Value)> {
        let api = Api::at(self.places.address("http")?).as_user("guest", "guest");
        let (status, body) = api.try_send(method, path, json.as_bytes()).await?;
        Some((
            status,
            if body.is_empty() { Value::Null } else { serde_json::from_str(&body).expect(&body) },
        ))
    }

    /// As guest.
    pub fn api(&self) -> Api {
        Api::at(self.address("http")).as_user("guest", "guest")
    }

    /// As guest.
    pub fn sqs(&self) -> Sqs {
        Sqs::at(self.address("sqs"))
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = self.try_get(path).await.expect("it listens");
        assert_eq!(status, 200, "{body}");
        body
    }

    pub fn queue(&self, name: &str) -> Queue<'_> {
        Queue::new(self, name)
    }

    pub async fn is_ready(&self) -> bool {
        matches!(self.try_get(READY).await, Some((200, _)))
    }

    pub async fn wait_until_ready(&self) {
        eventually("the node to be ready", async || self.is_ready().await.then_some(())).await;
    }

    /// The files of its data folder, by name.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir()).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    pub fn disk_use(&self) -> u64 {
        let files = self.data_files().into_iter().filter_map(|path| path.metadata().ok());
        files.map(|file| file.len()).sum()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder().join("warren-data")
    }

    pub fn wipe(&self) {
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.url()).await.unwrap()
    }

    pub fn url(&self) -> String {
        self.url_for("guest:guest", "%2f")
    }

    pub fn url_for(&self, login: &str, vhost: &str) -> String {
        format!("amqp://{login}@{}/{vhost}", self.address("amqp"))
    }

    pub fn address(&self, scheme: &str) -> SocketAddr {
        self.places.address(scheme).expect("the start-up line names the listener")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join(LOG_FILE)).unwrap_or_default()
    }

    pub async fn wait_for_log(&self, words: &str) {
        eventually(words, async || self.log().contains(words).then_some(())).await;
    }

    pub fn resident_bytes(&self) -> u64 {
        let (mut system, pid) = (System::new().unwrap(), sysinfo::Pid::from_u32(self.pid()));
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
        system.process(pid).expect("the broker runs").memory()
    }

    fn pid(&self) -> u32 {
        self.child.as_ref().and_then(Child::id).expect("the broker runs")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last = Vec::from_iter(log.lines().rev().take(40));
            eprintln!("The end of a broker's log:");
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
