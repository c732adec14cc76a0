//! Progress on stderr: a bar on a terminal, and a line now and then in a log.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use posology_engine::{Progress, Unit, Update};

use super::harmless;

/// Quicker tasks are not worth a line in a log.
const FIRST_LINE: Duration = Duration::from_millis(500);
const LINE_EVERY: Duration = Duration::from_secs(15);
/// A rate that is measured over less than this is too noisy to show an estimate.
const MIN_ESTIMATE_INTERVAL: Duration = Duration::from_secs(5);

/// The task that reported last.
static CURRENT: Mutex<Option<Task>> = Mutex::new(None);

struct Task {
    name: String,
    bar: ProgressBar,
    next_line: Instant,
    /// When the rate is measured from, and the position then.
    origin: (Instant, u64),
}

impl Drop for Task {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The time for the rest at the mean rate so far. `None` without any progress to extrapolate from.
///
/// Work completes in bursts, so a rate that is weighted toward the last seconds falls to zero between two of them.
fn estimate_remaining(elapsed: Duration, completed_count: u64, remaining_count: u64) -> Option<Duration> {
    Duration::try_from_secs_f64(elapsed.as_secs_f64() * remaining_count as f64 / completed_count as f64).ok()
}

fn current() -> MutexGuard<'static, Option<Task>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn progress() -> Progress {
    Progress::new(|Update { task: name, unit, done, total }| {
        let mut current = current();
        current.take_if(|task| task.name != name || done >= total);
        if done >= total {
            return;
        }
        let task = current.get_or_insert_with(|| {
            let count = if unit == Unit::Bytes { "{bytes}/{total_bytes}" } else { "{percent}%" };
            let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {count}{{prefix}}"));
            let bar = ProgressBar::new(total).with_message(harmless(name));
            Task {
                name: name.into(),
                bar: bar.with_style(style.expect("the template is valid")),
                next_line: Instant::now() + FIRST_LINE,
                origin: (Instant::now(), done),
            }
        });
        // Work that an earlier run saved is reported at once, and says nothing about the rate.
        if task.bar.elapsed() < FIRST_LINE || done < task.origin.1 {
            task.origin = (Instant::now(), done);
        }
        let (elapsed, completed_count) = (task.origin.0.elapsed(), done - task.origin.1);
        let left = estimate_remaining(elapsed, completed_count, total - done)
            .filter(|_| elapsed >= MIN_ESTIMATE_INTERVAL)
            .map(|remaining| format!(", about {} left", HumanDuration(remaining.max(Duration::from_secs(1)))))
            .unwrap_or_default();
        if task.bar.prefix() != left {
            task.bar.set_prefix(left.clone());
        }
        task.bar.set_length(total);
        task.bar.set_position(done);
        if !io::stderr().is_terminal() && Instant::now() >= task.next_line {
            task.next_line = Instant::now() + LINE_EVERY;
            write_line(format_args!("{name}: {}%{left}", 100 * done / total));
        }
    })
}

/// Writes a line on stderr, clear of any progress bar.
pub fn note(message: impl Display) {
    current().take();
    write_line(message);
}

fn write_line(message: impl Display) {
    // With stderr closed there is nowhere left to complain.
    let _ = writeln!(io::stderr().lock(), "{}", harmless(&message.to_string()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimate_remaining_stays_proportionate_during_a_stall() {
        // 99% took 60 s, and the position then stood still for another 39 s.
        assert_eq!(estimate_remaining(Duration::from_secs(99), 990, 10), Some(Duration::from_secs(1)));
        assert_eq!(estimate_remaining(Duration::from_secs(30), 250, 750), Some(Duration::from_secs(90)));
        assert_eq!(estimate_remaining(Duration::from_secs(30), 0, 10), None);
    }
}
