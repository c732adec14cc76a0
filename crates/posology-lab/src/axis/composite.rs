//! Making the axes that share a layer orthogonal.

use faer::{Mat, Side};
use posology_engine::Direction;

use crate::fit::linear;
use crate::push::Push;
use crate::{Error, Result};

/// Below this eigenvalue of VᵀV, the directions count as dependent.
const DEPENDENT: f64 = 1e-6;

/// V(VᵀV)^-½ at each layer, which is the orthonormal set nearest to the directions. The lengths stay.
pub(super) fn orthogonalise(pushes: &[Push]) -> Result<Vec<Push>> {
    let composite = |(index, push): (usize, &Push)| {
        let peers: Vec<_> = (0..pushes.len()).filter(|&other| pushes[other].layer == push.layer).collect();
        if peers.len() == 1 {
            return Ok(push.clone());
        }
        let dependent =
            || Error::Invalid(format!("the axes at layer {} are not independent; leave one out", push.layer));
        let rows = linear::matrix(&peers.iter().map(|&peer| pushes[peer].direction.values()).collect::<Vec<_>>());
        let eigen = (&rows * rows.transpose()).self_adjoint_eigen(Side::Lower).ok();
        let eigen = eigen.filter(|eigen| eigen.S()[0] > DEPENDENT).ok_or_else(dependent)?;
        let scaled =
            Mat::from_fn(peers.len(), peers.len(), |row, column| eigen.U()[(row, column)] / eigen.S()[column].sqrt());
        let orthonormal = scaled * eigen.U().transpose() * rows;
        let own: Vec<f64> = orthonormal.row(peers.partition_point(|&peer| peer < index)).iter().copied().collect();
        Ok(Push { direction: Direction::normalise(&own).ok_or_else(dependent)?.0, ..push.clone() })
    };
    pushes.iter().enumerate().map(composite).collect()
}

#[cfg(test)]
mod tests {
    use posology_engine::Layer;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::fit::random_direction;

    fn pushes(layers: &[usize], seed: u64) -> Vec<Push> {
        let push = |(index, &layer)| Push {
            layer: Layer(layer),
            direction: random_direction(seed, Layer(index), 12),
            length: 2.0,
        };
        layers.iter().enumerate().map(push).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// Of all orthonormal sets, only the nearest has symmetric, positive overlaps with the given one.
        #[test]
        fn composites_are_the_nearest_orthogonal_set(layers in prop::collection::vec(0..3usize, 1..7), seed: u64) {
            let given = pushes(&layers, seed);
            let made = orthogonalise(&given).unwrap();
            let cosine = |a: &Push, b: &Push| a.direction.dot(b.direction.values());
            for (i, j) in (0..layers.len()).flat_map(|i| (0..i).map(move |j| (i, j))).filter(|&(i, j)| layers[i] == layers[j]) {
                prop_assert!(cosine(&made[i], &made[j]).abs() < 1e-5);
                prop_assert!((cosine(&made[i], &given[j]) - cosine(&made[j], &given[i])).abs() < 1e-5);
            }
            prop_assert!(made.iter().zip(&given).all(|(made, given)| cosine(made, given) > 0.0 && made.length == 2.0));
        }
    }

    #[test]
    fn one_direction_twice_is_refused() {
        assert!(orthogonalise(&[pushes(&[1], 0), pushes(&[1], 0)].concat()).is_err());
    }
}
