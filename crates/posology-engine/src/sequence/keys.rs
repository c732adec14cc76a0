//! The keys under which a sequence's pages are cached, and which of them it may reuse.

use posology_compute::PAGE_TOKENS;
use sha2::{Digest, Sha256};

use super::Sequence;
use crate::schedule::PageKey;

impl Sequence {
    /// The first position that anything is read from.
    fn first_tapped(&self) -> usize {
        let first_recorded = if self.recorded.is_empty() { usize::MAX } else { self.recorded.start };
        first_recorded.min(self.captures.positions().start)
    }

    /// The key of the next page, if nothing has to be read from its positions.
    pub(crate) fn next_reusable_page(&self) -> Option<PageKey> {
        self.next_page_within(self.first_tapped().max(self.observed))
    }

    /// The key of the first page that has none, if that page ends by `end`.
    pub(crate) fn next_page_within(&self, end: usize) -> Option<PageKey> {
        let page_end = (self.table.keys.len() + 1) * PAGE_TOKENS;
        let known_count = self.tokens.len() - usize::from(self.get_pending_token().is_some());
        (page_end <= end.min(self.shared_tokens).min(known_count)).then(|| self.key(page_end))
    }

    /// The key and the end of the positions that come before the first tapped one in its page.
    pub(crate) fn stem(&self) -> Option<(PageKey, usize)> {
        let end = self.first_tapped().min(self.shared_tokens);
        (!end.is_multiple_of(PAGE_TOKENS) && end / PAGE_TOKENS <= self.table.keys.len()).then(|| (self.key(end), end))
    }

    /// The stem, if the granted rows complete it.
    pub(crate) fn stem_in_step(&self) -> Option<(PageKey, usize)> {
        let is_due = self.computed < self.first_tapped().min(self.shared_tokens);
        is_due.then(|| self.stem()).flatten().filter(|&(_, end)| end <= self.computed + self.granted)
    }

    /// The key of a page's positions up to `end`. The pages before it have theirs.
    fn key(&self, end: usize) -> PageKey {
        let page = (end - 1) / PAGE_TOKENS;
        let mut hash = Sha256::new();
        hash.update(self.table.keys[..page].last().unwrap_or(&[self.lane.arithmetic as u8; 32]));
        for position in page * PAGE_TOKENS..end {
            hash.update(self.tokens[position].to_le_bytes());
            self.flows.hash(position, &mut hash);
            self.steering.hash(position, &mut hash);
        }
        // Such a page lacks the lower layers, so it serves only requests that start from the same values.
        if self.start.is_some() {
            hash.update(self.lane.first_layer.to_le_bytes());
            hash.update(bytemuck::cast_slice(self.residuals(page * PAGE_TOKENS..end)));
        }
        hash.finalize().into()
    }
}
