//! Axes: a vector and a standardised probe for one trait, and what pushing along several of them costs.

mod calibrate;
mod composite;
mod conditions;
pub(crate) mod curvature;
mod derive;
mod sets;

use posology_engine::Probe;

pub use self::calibrate::AxisCalibration;
pub use self::derive::{Derivation, Derived, Readouts};
use self::sets::BUILT_IN;
pub use self::sets::GUARDS;
pub(crate) use self::sets::neutral_texts;
use crate::profile::Axis;
use crate::variants::Effect;
use crate::{Concept, Error, Estimate, Lab, Name, Result};

pub(crate) const COMPOSITE: &str = "composite";

impl Lab {
    /// The axis of this name. A built-in one that the store lacks is derived first, and kept.
    pub fn axis(&self, name: &Name) -> Result<Axis> {
        self.check_axis(name)?;
        self.in_turn(&format!("axis {name}"), || match self.store.axis(name)? {
            Some(axis) => Ok(axis),
            None => match self.derive_axis(name, &Derivation::default()) {
                // Another process may have derived it meanwhile.
                Err(taken @ Error::NameTaken(_)) => self.store.axis(name)?.ok_or(taken),
                derived => Ok(derived?.axis),
            },
        })
    }

    /// Refuses a name that is neither a derived axis nor a built-in one, at once.
    pub fn check_axis(&self, name: &Name) -> Result<()> {
        if BUILT_IN.contains(&name.as_str()) || self.store.axis(name)?.is_some() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "there is no axis {name}; make it with `posology axis derive --axis {name} --pairs FILE`"
        )))
    }

    pub(crate) fn axis_probe(&self, axis: &Axis) -> Result<Probe> {
        let (layer, asset) = (axis.probe.grade.layer, self.store.asset(&axis.vector, &axis.probe.sha256)?);
        Ok(Probe { layer, direction: asset.vector.at(layer)?.direction.clone() })
    }
}

/// The name of an axis's vector. A concept keeps its own name, and with it its calibration and its probe.
pub fn vector_name(axis: &Name) -> Result<Name> {
    if Concept::built_in(axis).is_some() { format!("{axis}-axis").parse() } else { Ok(axis.clone()) }
}

/// The built-in axis whose vector has this name.
pub fn built_in_with(vector: &Name) -> Option<Name> {
    BUILT_IN
        .iter()
        .filter_map(|axis| axis.parse().ok())
        .find(|axis| vector_name(axis).is_ok_and(|name| name == *vector))
}

/// How far steering moves the probe of this index, in SDs for each `unit`.
pub(crate) fn shift(axis: &Axis, probe: usize, [plain, steered]: [&[Effect]; 2], unit: f64) -> Estimate {
    let moved = |(plain, steered): (&Effect, &Effect)| {
        (steered.cosines[probe] - plain.cosines[probe]) / axis.probe.grade.scale / unit
    };
    Estimate::mean(&plain.iter().zip(steered).map(moved).collect::<Vec<_>>())
}
