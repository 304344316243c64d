//! A data folder that has been damaged, and `warren verify`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::support::{Broker, Finished, finish, text};

const BODIES: [&str; 3] = ["first job", "second job", "third job"];

async fn broker_with_jobs() -> Broker {
    let broker = Broker::alone(&[]).await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &BODIES).await;
    broker
}

/// The file that holds these words, and where in it.
fn find(broker: &Broker, words: &str) -> (PathBuf, u64) {
    let place_in = |path: PathBuf| {
        let at = fs::read(&path)
            .unwrap()
            .windows(words.len())
            .position(|part| part == words.as_bytes())?;
        Some((path, at as u64))
    };
    broker.data_files().into_iter().find_map(place_in).unwrap()
}

fn overwrite(path: &Path, at: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, at).unwrap();
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

async fn try_to_serve(broker: &Broker) -> Finished {
    finish(&mut Broker::command(broker.folder()), "").await
}

#[tokio::test]
async fn a_sound_folder_is_verified_once_its_broker_has_stopped() {
    let mut broker = broker_with_jobs().await;
    broker.run(&["verify"], "").await.assert_failed_saying(&["in use"]);
    broker.kill().await;

    let verify = broker.run(&["verify"], "").await;

    verify.assert_succeeded();
    assert_eq!(verify.stdout, "./warren-data is sound: 3 messages in 1 queue\n");
}

#[tokio::test]
async fn a_flipped_byte_in_the_last_confirmed_message_is_not_taken_for_a_torn_write() {
    let mut broker = broker_with_jobs().await;
    broker.stop().await;
    let (file, at) = find(&broker, BODIES[2]);
    overwrite(&file, at, b"T");

    try_to_serve(&broker).await.assert_failed_saying(&[name_of(&file), "damaged", "--salvage"]);
    let verify = broker.run(&["verify"], "").await;
    assert_eq!(verify.code, Some(1));
    assert!(verify.stdout.contains(name_of(&file)), "{verify:?}");

    let salvage = broker.run(&["verify", "--salvage"], "").await;
    salvage.assert_succeeded();
    assert!(salvage.stdout.contains("lost: 1 message of queue \"jobs\""), "{salvage:?}");
    broker.start_again(&[]).await;
    assert_eq!(broker.client().await.drain("jobs").await, BODIES[..2]);
}

#[tokio::test]
async fn a_message_damaged_after_start_up_stops_the_broker_and_is_never_delivered() {
    let mut broker = broker_with_jobs().await;
    broker.stop_and_restart().await;
    let (file, at) = find(&broker, BODIES[0]);
    overwrite(&file, at, b"F");

    let client = broker.client().await;
    let delivery = match client
        .channel
        .basic_consume("jobs".into(), "".into(), <_>::default(), <_>::default())
        .await
    {
        Ok(mut jobs) => futures_util::StreamExt::next(&mut jobs).await.and_then(Result::ok),
        Err(_) => None,
    };

    assert_eq!(delivery.as_ref().map(text), None);
    assert_eq!(broker.exit_code().await, Some(1));
    assert!(broker.log().contains(&format!("{} is damaged", name_of(&file))));
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_missing_is_named() {
    let mut broker = broker_with_jobs().await;
    broker.stop().await;
    let (file, at) = find(&broker, BODIES[2]);

    File::options().write(true).open(&file).unwrap().set_len(at).unwrap();
    try_to_serve(&broker).await.assert_failed_saying(&[name_of(&file), "cut short"]);
    fs::remove_file(&file).unwrap();
    try_to_serve(&broker).await.assert_failed_saying(&[name_of(&file), "missing"]);
}

#[tokio::test]
async fn a_lost_checkpoint_is_salvaged_from_its_copy() {
    let mut broker = broker_with_jobs().await;
    broker.stop().await;
    fs::remove_file(broker.folder().join("warren-data/checkpoint")).unwrap();
    try_to_serve(&broker).await.assert_failed_saying(&["checkpoint", "missing"]);

    broker.run(&["verify", "--salvage"], "").await.assert_succeeded();

    broker.start_again(&[]).await;
    assert_eq!(broker.client().await.drain("jobs").await, BODIES);
}

#[tokio::test]
async fn a_torn_write_at_the_end_of_the_log_is_cut() {
    let mut broker = broker_with_jobs().await;
    broker.stop().await;
    // Where the end mark is, a power cut leaves half of the next entry.
    let (file, at) = find(&broker, "WarrenNd");
    overwrite(&file, at, b"WarrenEn and no more");

    broker.start_again(&[]).await;

    broker.client().await.put("jobs", &["after"]).await;
    broker.crash_and_restart().await;
    assert_eq!(broker.client().await.drain("jobs").await, [&BODIES[..], &["after"]].concat());
}

#[tokio::test]
async fn a_folder_from_a_newer_version_is_refused_untouched() {
    let mut broker = broker_with_jobs().await;
    broker.kill().await;
    let head = [&b"WarrenCk"[..], &2u32.to_le_bytes()].concat();
    let preamble = [&head[..], &crc32fast::hash(&head).to_le_bytes()].concat();
    overwrite(&broker.folder().join("warren-data/checkpoint"), 0, &preamble);
    let contents = || {
        Vec::from_iter(broker.data_files().into_iter().map(|path| (fs::read(&path).unwrap(), path)))
    };
    let before = contents();

    try_to_serve(&broker).await.assert_failed_saying(&["format 2", "newer"]);
    broker.run(&["verify", "--salvage"], "").await.assert_failed_saying(&["format 2", "newer"]);

    assert!(contents() == before);
}
