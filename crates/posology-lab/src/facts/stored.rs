//! The store's facts, which are kept as text.

use std::collections::HashSet;

use posology_engine::Tokenizer;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::store::{Access, Listed, sha256};
use crate::{Result, Store};

const MAX_BYTES: usize = 16 << 10;
const ID_DIGITS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Fact {
    /// The start of its text's SHA-256.
    pub id: String,
    pub text: String,
}

impl Listed for Fact {
    const FILE: &str = "facts.json";
    const ACCESS: Access = Access::OwnerOnly;
}

impl Fact {
    pub const MAX_STORED: usize = 100_000;

    /// Refuses a fact that would read as part of the chat's own markup.
    pub fn check_for(&self, tokenizer: &Tokenizer) -> Result<()> {
        require!(
            !tokenizer.has_markup(&self.text),
            "a fact holds one of the model's special tokens: {:.80}",
            self.text
        );
        Ok(())
    }

    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        require!(!text.is_empty(), "a fact is blank");
        require!(text.len() <= MAX_BYTES, "a fact may have up to {} KiB; split it", MAX_BYTES >> 10);
        Ok(Self { id: sha256(text)[..ID_DIGITS].into(), text: text.into() })
    }
}

impl Store {
    /// In the order in which they were added.
    pub fn facts(&self) -> Result<Vec<Fact>> {
        self.list()
    }

    /// Returns those that were new.
    pub fn add_facts(&self, facts: &[Fact]) -> Result<Vec<Fact>> {
        self.update_list(|stored: &mut Vec<Fact>| {
            let mut known: HashSet<_> = stored.iter().map(|fact| fact.id.clone()).collect();
            let new: Vec<_> = facts.iter().filter(|fact| known.insert(fact.id.clone())).cloned().collect();
            require!(known.len() <= Fact::MAX_STORED, "a store may have up to {} facts", Fact::MAX_STORED);
            stored.extend_from_slice(&new);
            Ok(new)
        })
    }

    /// Each key is a fact's id or its text. Nothing is removed unless all are found.
    pub fn remove_facts(&self, keys: &[String]) -> Result<Vec<Fact>> {
        self.update_list(|stored: &mut Vec<Fact>| {
            let keys: HashSet<_> = keys.iter().map(|key| key.trim()).collect();
            let removed: Vec<_> =
                stored.extract_if(.., |fact| keys.contains(&*fact.id) || keys.contains(&*fact.text)).collect();
            let found: HashSet<_> = removed.iter().flat_map(|fact| [&*fact.id, &*fact.text]).collect();
            let missing = keys.difference(&found).min();
            require!(
                missing.is_none(),
                "no fact has the id or the text {:?}; see `posology facts list`",
                missing.unwrap_or(&"")
            );
            Ok(removed)
        })
    }
}
