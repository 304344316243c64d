//! A `warren serve` process in a folder of its own, killed when it is dropped.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessesToUpdate, System};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Client, Finished, eventually, finish, in_time, warren};

const LOG_FILE: &str = "stderr.log";

pub struct Broker {
    process: Child,
    ready_line: String,
    folder: TempDir,
}

impl Broker {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), flags, &[]).await
    }

    /// The folder is the broker's working directory.
    pub async fn start_in(folder: TempDir, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let (process, ready_line) = launch(folder.path(), flags, variables).await;
        Self { process, ready_line, folder }
    }

    /// `warren serve`, on ports that the system picks.
    pub fn command(folder: &Path) -> Command {
        let mut command = warren(folder);
        command.args(["serve", "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
        command
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        assert_eq!(self.process.try_wait().unwrap(), None, "the broker had already ended");
        in_time(self.process.kill()).await.unwrap();
    }

    /// SIGTERM, which must end it with success.
    pub async fn stop(&mut self) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), Signal::TERM).unwrap();
        let status = in_time(self.process.wait()).await.unwrap();
        assert!(status.success(), "the broker ended with {status}");
    }

    /// Waits for it to end by itself, and returns its exit code.
    pub async fn exit_code(&mut self) -> Option<i32> {
        in_time(self.process.wait()).await.unwrap().code()
    }

    /// Runs another `warren` command, which finds this broker and its data folder.
    pub async fn run(&self, words: &[&str], input: &str) -> Finished {
        let mut command = warren(self.folder());
        command
            .env("WARREN_URL", self.url())
            .env("WARREN_HTTP_URL", format!("http://{}", self.address("http")));
        finish(command.args(words), input).await
    }

    /// The files of its data folder, by name.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder().join("warren-data")).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    pub fn disk_use(&self) -> u64 {
        self.data_files()
            .iter()
            .filter_map(|path| path.metadata().ok())
            .map(|file| file.len())
            .sum()
    }

    /// On the same folder and new ports, with these flags only.
    pub async fn start_again(&mut self, flags: &[&str]) {
        (self.process, self.ready_line) = launch(self.folder(), flags, &[]).await;
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.start_again(&[]).await;
    }

    pub async fn stop_and_restart(&mut self) {
        self.stop().await;
        self.start_again(&[]).await;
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

    /// Where the start-up line says that it listens for `amqp` or `http`.
    pub fn address(&self, scheme: &str) -> SocketAddr {
        let prefix = format!("{scheme}://");
        let address = self.ready_line.split(' ').find_map(|word| word.strip_prefix(&prefix));
        address.expect("the start-up line names the listener").parse().unwrap()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        read_log(self.folder())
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
        self.process.id().expect("the broker runs")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}

async fn launch(folder: &Path, flags: &[&str], variables: &[(&str, &str)]) -> (Child, String) {
    let log = File::options().create(true).append(true).open(folder.join(LOG_FILE)).unwrap();
    let mut command = Broker::command(folder);
    command.args(flags).envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(log);
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let ready_line = in_time(lines.next_line()).await.unwrap();
    (process, ready_line.unwrap_or_else(|| panic!("the broker ended: {}", read_log(folder))))
}

fn read_log(folder: &Path) -> String {
    fs::read_to_string(folder.join(LOG_FILE)).unwrap_or_default()
}
