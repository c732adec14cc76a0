//! Request groups, back-pressure and cancellation.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use posology_engine::*;

use crate::support::*;

type Flag = Arc<AtomicBool>;

const TIMEOUT: Duration = Duration::from_secs(120);

fn build_request(seed: u64, max_tokens: usize, group: Option<&Flag>) -> Request {
    let sampling = Sampling { seed, ..Sampling::default() };
    let generation = Generation { max_tokens, sampling, ignore_end_tokens: true, ..Generation::default() };
    Request { group_pause_flag: group.cloned(), ..Request::generate((seed as Token..).take(20).collect(), generation) }
}

/// Submits all requests in one step, and returns their events with each request's index.
fn submit_requests(engine: &Engine, requests: Vec<Request>) -> (Vec<Ticket>, mpsc::Receiver<(usize, Event)>) {
    let (sender, events) = mpsc::channel();
    let requests = requests.into_iter().enumerate().map(|(index, request)| {
        let sender = sender.clone();
        (request, Box::new(move |event| _ = sender.send((index, event))) as Sink)
    });
    (engine.submit(requests).unwrap(), events)
}

fn generate_alone(engine: &Engine, seed: u64, max_tokens: usize) -> Vec<Token> {
    engine.run(build_request(seed, max_tokens, None)).unwrap().tokens.iter().map(|record| record.id).collect()
}

#[test]
fn small_group_preempts_a_group_that_holds_all_slots_or_pages() {
    assert_small_group_preempts(&Options::default());
}

pub fn assert_small_group_preempts(options: &Options) {
    // Four sequences of 2 pages exhaust the batch slots of the first engine, and the KV pages of the second.
    for (sequences, kv_tokens) in [(4, None), (64, Some(128))] {
        let engine = tiny(&Options { limits: Limits { sequences, ..Limits::default() }, kv_tokens, ..options.clone() });
        let (large_group, small_group) = (Flag::default(), Flag::default());
        small_group.store(true, Relaxed);
        let (sender, events) = mpsc::channel();
        let requests = (0..5).map(|index| {
            let (group, max_tokens) = if index < 4 { (&large_group, 12) } else { (&small_group, 2) };
            let (sender, small_group) = (sender.clone(), small_group.clone());
            // The small group becomes runnable once the large one is running.
            let sink = move |event| {
                small_group.store(false, Relaxed);
                sender.send((index, event)).unwrap();
            };
            (build_request(index as u64, max_tokens, Some(group)), Box::new(sink) as Sink)
        });
        let _tickets = engine.submit(requests).unwrap();
        let (mut tokens, mut finish_order) = (vec![Vec::new(); 5], Vec::new());
        while finish_order.len() < 5 {
            match events.recv_timeout(TIMEOUT).unwrap() {
                (index, Event::Token(record)) => tokens[index].push(record.id),
                (index, Event::Done(_)) => finish_order.push(index),
            }
        }
        assert_eq!((finish_order[0], engine.stats().preemptions), (4, 1), "{sequences} slots");
        for (seed, (actual, max_tokens)) in (0..).zip(tokens.iter().zip([12, 12, 12, 12, 2])) {
            assert_eq!(*actual, generate_alone(&engine, seed, max_tokens));
        }
    }
}

#[test]
fn free_slots_go_to_the_group_with_the_fewest_running_sequences() {
    let engine = tiny(&Options { limits: Limits { sequences: 4, ..Limits::default() }, ..Options::default() });
    let groups = [Flag::default(), Flag::default()];
    let requests = (0..16).map(|index| build_request(index, 3, Some(&groups[index as usize / 8]))).collect();
    let (_tickets, events) = submit_requests(&engine, requests);
    let finished = events.iter().filter(|(_, event)| matches!(event, Event::Done(_))).map(|(index, _)| index);
    assert_eq!(finished.take(8).collect::<Vec<_>>(), [0, 8, 1, 9, 2, 10, 3, 11]);
}

#[test]
fn paused_group_frees_its_pages_and_resumes_with_the_same_tokens() {
    assert_paused_group_resumes(&Options::default(), 0);
}

/// `late_count` tokens come after the pause, from a step that was already submitted.
pub fn assert_paused_group_resumes(options: &Options, late_count: usize) {
    let (engine, group, (sender, events)) = (tiny(options), Flag::default(), mpsc::channel());
    let (paused_group, mut event_count) = (group.clone(), 0);
    let sink = move |event| {
        event_count += 1;
        paused_group.fetch_or(event_count == 5, Relaxed);
        sender.send(event).unwrap();
    };
    let _tickets = engine.submit([(build_request(1, 30, Some(&group)), Box::new(sink) as Sink)]).unwrap();
    let mut received: Vec<_> = events.iter().take(5 + late_count).collect();
    let expected = generate_alone(&engine, 1, 30);
    let Stats { running, waiting, pages_in_use, .. } = engine.stats();
    assert_eq!((running, waiting, pages_in_use, events.try_iter().count()), (0, 1, 0, 0));
    group.store(false, Relaxed);
    received.extend(events.iter());
    let ids = received.iter().filter_map(|event| if let Event::Token(record) = event { Some(record.id) } else { None });
    assert_eq!(ids.collect::<Vec<_>>(), expected);
}

#[test]
fn cancellation_stops_only_the_requests_in_its_scope() {
    let (engine, cancellation) = (tiny(&Options::default()), Flag::default());
    let requests = (0..1000).map(|seed| build_request(seed % 100, 2, None));
    let mut completed_count = 0;
    let result = Engine::run_cancellable(cancellation.clone(), || {
        engine.run_all(requests, |count| {
            completed_count = count;
            cancellation.store(true, Relaxed);
        })
    });
    assert_eq!((result, completed_count), (Err(RequestError::Cancelled), 1));
    assert_eq!(generate_alone(&engine, 1, 2).len(), 2);
}
