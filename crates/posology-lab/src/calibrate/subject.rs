//! What is calibrated: a vector, against a concept.

use std::path::Path;
use std::sync::Arc;

use crate::error::require;
use crate::{Asset, Calibration, Concept, Error, Lab, Name, Origin, Profile, Result, Store};

pub struct Subject {
    /// The vector's name in the store.
    pub name: Name,
    pub concept_name: Name,
    pub concept: Concept,
    /// The concept was only a name, so its poles are generic.
    pub is_generic: bool,
    pub(super) source: Source,
    pub(super) force: bool,
}

pub(super) enum Source {
    /// Fitted to the concept's poles.
    Poles,
    /// Fitted to the poles with half of the labels swapped: a control that should find nothing.
    Shuffled,
    Stored(Arc<Asset>),
}

#[derive(Clone, Debug, Default)]
pub struct SubjectOptions {
    /// A vector in the store to calibrate, in place of the concept's own.
    pub vector: Option<Name>,
    pub shuffle_labels: bool,
    /// Fits the concept's own vector, though the user gave its name to another.
    pub force: bool,
}

impl Subject {
    /// `concept` is the path of a TOML or trait file, the name of a built-in or stored concept, or a bare name.
    pub fn new(concept: &str, options: &SubjectOptions, store: &Store) -> Result<Self> {
        let path = Path::new(concept);
        let is_file =
            path.extension().is_some_and(|own| ["toml", "json"].iter().any(|known| own.eq_ignore_ascii_case(known)));
        let (concept_name, written) = match is_file {
            true => Concept::read(path).map(|(name, concept)| (name, Some(concept)))?,
            false => concept
                .parse()
                .and_then(|name| Ok((store.concept(&name)?, name)))
                .map(|(concept, name)| (name, concept))?,
        };
        let is_generic = written.is_none();
        if is_generic && options.vector.is_none() && store.origin(&concept_name)?.is_some() {
            // A vector's name stands for the concept that it was last calibrated against.
            let last = store.profile()?.concepts.get(&concept_name).map(|calibration| calibration.concept.clone());
            if let Some(last) = last.filter(|last| *last != concept_name && !options.shuffle_labels) {
                return Self::new(
                    last.as_str(),
                    &SubjectOptions { vector: Some(concept_name), ..options.clone() },
                    store,
                );
            }
        } else if let Some(meant) = store.concept_names().find(|known| is_generic && concept_name.is_slip_for(known)) {
            return Err(Error::Invalid(format!(
                "no concept is named {concept_name}, but one is named {meant}; for a new one, write its description in {concept_name}.toml"
            )));
        }
        let concept = written.map_or_else(|| Concept::from_name(&concept_name), Ok)?;
        let name = match &options.vector {
            Some(name) => name.clone(),
            None if options.shuffle_labels => format!("{concept_name}-shuffled").parse()?,
            None => concept_name.clone(),
        };
        let is_users = store.origin(&name)? == Some(Origin::User) && !options.force;
        let source = if options.vector.is_some() || (is_users && !options.shuffle_labels) {
            let missing =
                || Error::Invalid(format!("the store has no vector named {name}; see `posology vector list`"));
            Source::Stored(store.get(&name)?.ok_or_else(missing)?)
        } else {
            store.check_free(&name, Origin::Concept, options.force)?;
            if options.shuffle_labels { Source::Shuffled } else { Source::Poles }
        };
        Ok(Self { name, concept_name, concept, is_generic, source, force: options.force })
    }

    /// Rejects a concept file whose name already means another concept, in the store or built in.
    pub fn check_concept_unchanged(&self, store: &Store) -> Result<()> {
        let name = &self.concept_name;
        require!(
            store.concept(name)?.is_none_or(|known| known == self.concept),
            "the concept {name} already exists with other contents, and its calibrations depend on those; rename the \
             file, or give --replace to overwrite it"
        );
        Ok(())
    }

    pub(super) fn stored_hash(&self) -> Option<&str> {
        if let Source::Stored(asset) = &self.source { Some(&asset.sha256) } else { None }
    }
}

type Calibrated = (Name, Arc<Asset>, Arc<Calibration>);

impl Lab {
    /// The calibrated vectors of a profile that has nothing stale.
    pub(super) fn calibrated(&self, current: &Profile) -> Result<Vec<Calibrated>> {
        let with_asset = |(name, calibration): (&Name, &Arc<Calibration>)| {
            Ok((name.clone(), self.store.asset(name, &calibration.sha256)?, Arc::clone(calibration)))
        };
        current.concepts.iter().map(with_asset).collect()
    }
}
