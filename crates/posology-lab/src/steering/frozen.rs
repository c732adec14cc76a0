//! Steering as a plain vector, for tools that can only add one.

use posology_engine::Direction;

use super::{Applied, Mode, VectorSpec};
use crate::error::require;
use crate::{Error, Lab, Measured, Provenance, Result, Vector, VectorLayer};

impl Lab {
    /// A vector that adds, at a scale of 1, just what a request with this steering would add.
    pub fn freeze(&self, spec: &VectorSpec) -> Result<(Vector, Applied)> {
        // A dose must come from the vector, though the controller might reach it too.
        let applied =
            self.plan(&VectorSpec { mode: spec.mode.or(spec.dose.and(Some(Mode::Add))), ..spec.clone() })?.applied;
        require!(applied.mode == Mode::Add, "only the mode add can be written as a vector with a strength");
        let nothing = || Error::Invalid("this strength adds nothing, so there is no vector to write".into());
        let stored = &self.store.asset(&applied.name, &applied.sha256)?.vector;
        let signed = |(&layer, &length): (_, &f64)| {
            let values: Vec<_> = stored.at(layer)?.direction.values().iter().map(|&v| f64::from(v) * length).collect();
            let (direction, length) = Direction::normalise(&values).ok_or_else(nothing)?;
            Ok((layer, VectorLayer { direction, length, measured: Measured::default() }))
        };
        let layers = applied.layers.iter().zip(&applied.lengths).map(signed).collect::<Result<_>>()?;
        let provenance = Provenance { ablation: false, ..stored.provenance.clone() };
        Ok((Vector::new(layers, provenance).map_err(Error::Invalid)?, applied))
    }
}
