//! The user's own concepts.

use std::path::PathBuf;

use super::{Store, write_atomically};
use crate::{Concept, Name, Result};

impl Store {
    fn concept_path(&self, name: &Name) -> PathBuf {
        self.root.join("concepts").join(format!("{name}.toml"))
    }

    /// The user's concept of this name, or else the built-in one.
    pub fn concept(&self, name: &Name) -> Result<Option<Concept>> {
        let path = self.concept_path(name);
        if path.exists() { Ok(Some(Concept::read(&path)?.1)) } else { Ok(Concept::built_in(name)) }
    }

    /// The user's, and the built-in ones.
    pub fn concept_names(&self) -> impl Iterator<Item = Name> {
        let files = std::fs::read_dir(self.root.join("concepts")).into_iter().flatten().flatten();
        let own = files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".toml")?.parse().ok());
        own.chain(Concept::built_in_names())
    }

    /// Keeps a concept, unless its name already means just that.
    pub(crate) fn put_concept(&self, name: &Name, concept: &Concept) -> Result<()> {
        let path = self.concept_path(name);
        if self.concept(name).is_ok_and(|known| known.as_ref() == Some(concept)) {
            return Ok(());
        }
        write_atomically(&path, concept.to_toml().as_bytes())
    }
}
