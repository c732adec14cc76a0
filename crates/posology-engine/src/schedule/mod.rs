//! Continuous batching. A step is: choose rows, run them, and hand each sequence its results.

mod fairness;
mod pages;
mod stepping;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use posology_compute::{LayerWork, PAGE_TOKENS};

use self::pages::Pages;
pub(crate) use self::pages::{PageKey, PageTable};
use self::stepping::SubmittedStep;
use crate::decoder::Forward;
use crate::sequence::{Lane, Sequence};
use crate::{Config, Priority};

/// The rows that background work may add to a step of foreground work.
const BACKGROUND_ROWS: usize = 32;
/// How often paused groups are checked while nothing else can run.
const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most rows in a step, which is also the size of a prefill chunk.
    pub rows: usize,
    /// The most requests of each priority that run at once.
    pub sequences: usize,
    /// Cached positions that no request is using are kept up to this many before their memory is reused.
    pub idle_tokens: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 256, sequences: 64, idle_tokens: 4096 }
    }
}

/// The engine's state after its last step, and totals since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub running: usize,
    pub waiting: usize,
    pub pages: usize,
    pub pages_in_use: usize,
    pub peak_pages_in_use: usize,
    pub computed_tokens: u64,
    pub cached_tokens: u64,
    pub preemptions: u64,
    /// The host's time for choosing tokens and filling in their records.
    pub sampling_time: Duration,
}

/// What the model's thread is sent.
pub(crate) enum Arrival {
    Sequences(Vec<Sequence>),
    /// Has the model to itself, between two steps.
    Call(ModelCall),
}

type ModelCall = Box<dyn FnOnce(&mut dyn Forward) + Send>;

pub(crate) struct Scheduler {
    model: Box<dyn Forward>,
    /// Empty between steps, with an entry for each layer. It is kept for its allocations.
    layer_work: Vec<LayerWork>,
    limits: Limits,
    pages: Pages,
    /// Foreground first, then oldest first: the last is the one to preempt.
    running: Vec<Sequence>,
    /// By priority.
    waiting: [VecDeque<Sequence>; 2],
    /// The sequences of paused groups. They hold no pages.
    paused: Vec<Sequence>,
    /// By priority: whether the last step could not admit a sequence for lack of pages.
    is_out_of_pages: [bool; 2],
    /// For the next step.
    copies: Vec<(u32, u32)>,
    last_lane: Lane,
    /// The step that an asynchronous model runs while the next one is planned.
    submitted: Option<SubmittedStep>,
    /// Whether the submitted step must end before the next is planned, so that a sequence can be preempted.
    is_preemption_due: bool,
    step_count: u64,
    totals: Stats,
    published: Arc<Mutex<Stats>>,
}

/// What is left of a step's capacity.
struct Budget {
    rows: usize,
    logit_rows: usize,
}

impl Scheduler {
    pub(crate) fn new(model: Box<dyn Forward>, config: &Config, pages: usize, limits: Limits) -> Self {
        let totals = Stats { pages, ..Stats::default() };
        Self {
            model,
            layer_work: (0..config.layers).map(|_| LayerWork::default()).collect(),
            limits,
            pages: Pages::new(pages, limits.idle_tokens / PAGE_TOKENS),
            running: Vec::new(),
            waiting: Default::default(),
            paused: Vec::new(),
            is_out_of_pages: [false; 2],
            copies: Vec::new(),
            last_lane: Lane::default(),
            submitted: None,
            is_preemption_due: false,
            step_count: 0,
            totals,
            published: Arc::new(Mutex::new(totals)),
        }
    }

    pub(crate) fn stats(&self) -> Arc<Mutex<Stats>> {
        Arc::clone(&self.published)
    }

    /// Serves until nothing is left to do and nothing more can arrive.
    pub(crate) fn run(mut self, arrivals: &mpsc::Receiver<Arrival>) {
        while let Ok(first) = arrivals.recv() {
            self.enqueue(first);
            loop {
                arrivals.try_iter().for_each(|arrival| self.enqueue(arrival));
                self.apply_back_pressure();
                self.waiting.iter_mut().for_each(|queue| queue.retain(|sequence| !sequence.is_over()));
                self.retire();
                self.preempt_for_fairness();
                if self.run_step() {
                    continue;
                }
                if self.paused.is_empty() {
                    break;
                }
                std::thread::sleep(PAUSE_POLL_INTERVAL);
            }
        }
    }

    fn enqueue(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Sequences(sequences) => {
                sequences.into_iter().for_each(|sequence| self.waiting[sequence.priority as usize].push_back(sequence));
            }
            Arrival::Call(call) => call(&mut *self.model),
        }
    }

    /// Frees what has ended, and only then tells its owners, so that they find the statistics up to date.
    fn retire(&mut self) {
        let mut ended: Vec<_> = self.running.extract_if(.., |sequence| sequence.is_over()).collect();
        ended.iter_mut().for_each(|sequence| self.pages.release(&mut sequence.table));
        let running = self.running.len();
        let waiting = self.paused.len() + self.waiting.iter().map(VecDeque::len).sum::<usize>();
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) =
            Stats { running, waiting, pages_in_use: self.pages.in_use(), ..self.totals };
        ended.into_iter().for_each(Sequence::close);
    }

    /// Lanes cannot share a step, so they take turns.
    fn next_lane(&mut self) -> Option<Lane> {
        let candidates = self.running.iter().chain(self.waiting.iter().filter_map(VecDeque::front));
        self.last_lane = candidates.map(|sequence| sequence.lane).min_by_key(|&lane| (lane <= self.last_lane, lane))?;
        Some(self.last_lane)
    }

    fn choose_rows(&mut self, lane: Lane) {
        let mut budget = Budget { rows: self.limits.rows, logit_rows: self.limits.sequences };
        for priority in [Priority::Foreground, Priority::Background] {
            if priority == Priority::Background && self.running.first().is_some_and(|first| first.priority != priority)
            {
                budget.rows = budget.rows.min(BACKGROUND_ROWS);
            }
            // Decoding comes first, so that a long prompt never stalls a reply under way.
            for decoding in [true, false] {
                let mut index = 0;
                while let Some(sequence) = self.running.get(index) {
                    if (sequence.lane, sequence.priority, sequence.rows_ready() == 1) == (lane, priority, decoding) {
                        self.grant(index, &mut budget);
                    }
                    index += 1;
                }
            }
            while budget.rows > 0 && budget.logit_rows > 0 {
                let Some(index) = self.admit(lane, priority) else { break };
                self.grant(index, &mut budget);
            }
        }
        self.totals.peak_pages_in_use = self.totals.peak_pages_in_use.max(self.pages.in_use());
    }

    /// Moves the next waiting sequence in, if there are pages for all of its known tokens, and returns its index.
    fn admit(&mut self, lane: Lane, priority: Priority) -> Option<usize> {
        let index = self.running.partition_point(|sequence| sequence.priority <= priority);
        let peers = self.running[..index].iter().filter(|sequence| sequence.priority == priority).count();
        // Background work must not take the pages that a foreground request is waiting for.
        let has_turn =
            peers < self.limits.sequences && self.waiting[..priority as usize].iter().all(VecDeque::is_empty);
        if has_turn {
            self.promote_least_served(priority);
        }
        let queue = &mut self.waiting[priority as usize];
        let sequence = queue.front_mut().filter(|sequence| has_turn && sequence.lane == lane)?;
        while let Some(key) = sequence.next_reusable_page() {
            if !self.pages.reuse(key, sequence.depth, &mut sequence.table) {
                break;
            }
        }
        // The page in which the sequence goes its own way cannot be shared, but its start can be copied.
        let mut reused = sequence.table.keys.len() * PAGE_TOKENS;
        let stem = sequence.stem().filter(|&(_, end)| end / PAGE_TOKENS == reused / PAGE_TOKENS);
        let source = stem.and_then(|(key, end)| Some((self.pages.find(key, sequence.depth)?, end)));
        source.inspect(|&(page, _)| self.pages.touch(page));
        if !self.pages.extend(&mut sequence.table, sequence.tokens.len()) {
            self.pages.release(&mut sequence.table);
            self.is_out_of_pages[priority as usize] = true;
            return None;
        }
        if let Some((page, end)) = source {
            // Copies run before a step writes anything, so the source may be evicted meanwhile.
            self.copies.push((page, sequence.table.ids[reused / PAGE_TOKENS]));
            reused = end;
        }
        sequence.begin(reused);
        self.totals.cached_tokens += reused as u64;
        self.running.insert(index, queue.pop_front()?);
        Some(index)
    }

    /// Gives a running sequence as many rows as the budget allows, preempting younger ones if it needs a page.
    fn grant(&mut self, index: usize, budget: &mut Budget) {
        let (rows, logit_rows) = self.running[index].rows_within(budget.rows, budget.logit_rows);
        if rows == 0 {
            return;
        }
        let end = self.running[index].computed + rows;
        while !self.pages.extend(&mut self.running[index].table, end) {
            if !self.request_preemption() {
                return;
            }
            // Rows already granted may have published pages that others count on, so they must run.
            let Some(victim) = (index..self.running.len()).rfind(|&other| self.running[other].granted == 0) else {
                return;
            };
            self.preempt(victim);
            if victim == index {
                return;
            }
        }
        let sequence = &mut self.running[index];
        sequence.granted = rows;
        (budget.rows, budget.logit_rows) = (budget.rows - rows, budget.logit_rows - logit_rows);
        // A step stores all keys before it attends, so these pages can be shared within the step that fills them.
        while let Some(key) = sequence.next_page_within(end) {
            self.pages.publish(key, sequence.depth, sequence.table.ids[sequence.table.keys.len()]);
            sequence.table.keys.push(key);
        }
    }

    /// Frees the pages of `running[index]`, and puts it at the front of its waiting queue.
    fn preempt(&mut self, index: usize) {
        let mut preempted = self.running.remove(index);
        self.pages.release(&mut preempted.table);
        self.waiting[preempted.priority as usize].push_front(preempted);
        self.totals.preemptions += 1;
    }
}
