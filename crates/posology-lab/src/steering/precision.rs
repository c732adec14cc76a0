//! Choosing the precision at which a model is loaded, so that doses are served as they were calibrated.

use std::collections::BTreeMap;

use posology_engine::Format;

use super::{Mode, VectorSpec};
use crate::{Profile, Store};

/// The doses that a lab is opened to serve.
#[derive(Clone, Debug, Default)]
pub enum ServedDoses {
    #[default]
    None,
    /// Those of these specs that have a dose.
    Requested(Vec<VectorSpec>),
    /// Any dose that the store has a curve for.
    All,
}

impl ServedDoses {
    /// The precision at which most of their curves were measured. `None` if they have no curve.
    pub(crate) fn find_precision(&self, store: &Store) -> Option<Format> {
        // An unreadable profile is reported by the first request that needs it.
        let load_profile = || store.current_profile().ok();
        let precisions: Vec<Format> = match self {
            Self::None => return None,
            Self::Requested(specs) if specs.iter().all(|spec| spec.dose.is_none()) => return None,
            Self::Requested(specs) => {
                let profile = load_profile()?;
                specs.iter().filter_map(|spec| find_curve_precision(spec.dose?, spec, &profile)).collect()
            }
            Self::All => {
                let Profile { concepts, flows, .. } = load_profile()?;
                let of_vectors = concepts.values().filter(|curve| curve.dose.is_some()).map(|curve| curve.precision);
                let of_flows = flows.values().filter(|curve| curve.dose.is_some()).map(|curve| curve.precision);
                of_vectors.chain(of_flows).collect()
            }
        };
        let mut curve_counts = BTreeMap::<Format, usize>::new();
        for precision in precisions {
            *curve_counts.entry(precision).or_default() += 1;
        }
        curve_counts.into_iter().max_by_key(|&(_, count)| count).map(|(precision, _)| precision)
    }
}

/// The precision of the curve that serves `dose`: the vector's if that reaches it, and else the controller's.
fn find_curve_precision(dose: f64, spec: &VectorSpec, profile: &Profile) -> Option<Format> {
    let vector = profile.concepts.get(&spec.name).filter(|calibration| {
        spec.mode != Some(Mode::Flow) && calibration.dose.as_ref().is_some_and(|curve| curve.alpha_for(dose).is_some())
    });
    let flow = profile.flows.get(&spec.name);
    vector.map(|calibration| calibration.precision).or(flow.map(|dosing| dosing.precision))
}
