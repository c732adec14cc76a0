//! Fair sharing of the batch between request groups, and back-pressure from their consumers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Scheduler;
use crate::Priority;
use crate::sequence::Sequence;

/// The address of a group's pause flag. Requests without one form one group, and so run in submission order.
type GroupId = Option<usize>;

fn get_group_id(sequence: &Sequence) -> GroupId {
    sequence.group_pause_flag.as_ref().map(|flag| Arc::as_ptr(flag).addr())
}

fn is_paused(sequence: &Sequence) -> bool {
    !sequence.is_over() && sequence.group_pause_flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
}

impl Scheduler {
    /// Moves the sequences of paused groups to `paused`, and resumed ones to the front of their waiting queue.
    pub(super) fn apply_back_pressure(&mut self) {
        let resumed: Vec<_> = self.paused.extract_if(.., |sequence| !is_paused(sequence)).collect();
        for sequence in resumed.into_iter().rev() {
            self.waiting[sequence.priority as usize].push_front(sequence);
        }
        if self.running.iter().any(is_paused) && self.request_preemption() {
            for mut sequence in self.running.extract_if(.., |sequence| is_paused(sequence)) {
                self.pages.release(&mut sequence.table);
                self.paused.push(sequence);
            }
        }
        for queue in self.waiting.iter_mut().filter(|queue| queue.iter().any(is_paused)) {
            let (paused, active) = queue.drain(..).partition(is_paused);
            *queue = active;
            self.paused.extend(paused);
        }
    }

    /// If batch slots or KV pages have run out, preempts one sequence of a group that runs at least two more than a
    /// waiting group does. A smaller difference would only swap the two groups at every step.
    pub(super) fn preempt_for_fairness(&mut self) {
        for priority in [Priority::Foreground, Priority::Background] {
            let is_out_of_pages = std::mem::take(&mut self.is_out_of_pages[priority as usize]);
            if self.waiting[priority as usize].is_empty() {
                continue;
            }
            let running_counts = self.count_running_by_group(priority);
            if !is_out_of_pages && running_counts.values().sum::<usize>() < self.limits.sequences {
                continue;
            }
            let Some((_, min_count)) = self.find_least_served(priority, &running_counts) else { continue };
            // Of equal counts, `max_by_key` returns the last, which is the youngest sequence.
            let victim = (self.running.iter().enumerate())
                .filter(|(_, sequence)| sequence.priority == priority && !sequence.is_over())
                .map(|(index, sequence)| (index, running_counts.get(&get_group_id(sequence)).copied().unwrap_or(0)))
                .max_by_key(|&(_, count)| count);
            if let Some((index, _)) = victim.filter(|&(_, count)| count >= min_count + 2) {
                if self.request_preemption() {
                    self.preempt(index);
                } else {
                    self.is_out_of_pages[priority as usize] = is_out_of_pages;
                }
            }
        }
    }

    /// Moves the first waiting sequence of the group with the fewest running sequences to the front of its queue.
    pub(super) fn promote_least_served(&mut self, priority: Priority) {
        if self.waiting[priority as usize].len() > 1
            && let Some((index, _)) = self.find_least_served(priority, &self.count_running_by_group(priority))
            && let Some(sequence) = self.waiting[priority as usize].remove(index)
        {
            self.waiting[priority as usize].push_front(sequence);
        }
    }

    fn count_running_by_group(&self, priority: Priority) -> HashMap<GroupId, usize> {
        let mut counts = HashMap::new();
        let running = self.running.iter().filter(|sequence| sequence.priority == priority && !sequence.is_over());
        for sequence in running {
            *counts.entry(get_group_id(sequence)).or_default() += 1;
        }
        counts
    }

    /// Returns the queue index of the first sequence whose group has the fewest running sequences, and that count.
    fn find_least_served(&self, priority: Priority, counts: &HashMap<GroupId, usize>) -> Option<(usize, usize)> {
        let get_count = |sequence| counts.get(&get_group_id(sequence)).copied().unwrap_or(0);
        self.waiting[priority as usize].iter().map(get_count).enumerate().min_by_key(|&(_, count)| count)
    }
}
