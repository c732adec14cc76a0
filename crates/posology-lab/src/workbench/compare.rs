//! How alike some vectors are.

use posology_engine::Layer;
use serde::Serialize;

use crate::error::require;
use crate::fit::linear;
use crate::{Result, Vector, stats};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub names: Vec<String>,
    /// The layers that all of them have.
    pub layers: Vec<Layer>,
    /// The mean over those layers.
    pub cosines: Vec<Vec<f64>>,
    pub cosines_by_layer: Vec<Vec<Vec<f64>>>,
    /// By average linkage on 1 - cosine, as indices into `names`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<Vec<usize>>>,
}

/// Compares at those of the `selected` layers that all vectors have.
pub fn compare(vectors: &[(String, Vector)], selected: &[Layer], clusters: Option<usize>) -> Result<Comparison> {
    let count = vectors.len();
    require!(count > 1, "give at least two vectors");
    let (first_name, first) = &vectors[0];
    for (name, vector) in vectors {
        require!(
            vector.width() == first.width(),
            "{first_name} is {} wide and {name} is {}; they are of different models",
            first.width(),
            vector.width()
        );
    }
    require!(clusters.is_none_or(|k| (1..=count).contains(&k)), "{count} vectors make from 1 to {count} clusters");
    let is_shared = |layer: &Layer| vectors.iter().all(|(_, vector)| vector.layers().contains_key(layer));
    let layers: Vec<Layer> = selected.iter().copied().filter(is_shared).collect();
    let describe =
        || vectors.iter().map(|(name, vector)| format!("{name} has {}", vector.describe_layers())).collect::<Vec<_>>();
    require!(!layers.is_empty(), "the vectors share no selected layer: {}", describe().join(", "));

    let square = |cell: &dyn Fn(usize, usize) -> f64| -> Vec<Vec<f64>> {
        (0..count).map(|a| (0..count).map(|b| cell(a, b)).collect()).collect()
    };
    let cosines_at = |layer: &Layer| {
        let directions: Vec<_> = vectors.iter().map(|(_, vector)| vector.layers()[layer].direction.values()).collect();
        let rows = linear::matrix(&directions);
        let products = &rows * rows.transpose();
        square(&|a, b| products[(a.max(b), a.min(b))].clamp(-1.0, 1.0))
    };
    let cosines_by_layer: Vec<_> = layers.iter().map(cosines_at).collect();
    let cosines = square(&|a, b| stats::mean(&cosines_by_layer.iter().map(|layer| layer[a][b]).collect::<Vec<_>>()));
    let (names, clusters) =
        (vectors.iter().map(|(name, _)| name.clone()).collect(), clusters.map(|k| cluster(&cosines, k)));
    Ok(Comparison { names, layers, cosines, cosines_by_layer, clusters })
}

fn cluster(cosines: &[Vec<f64>], clusters: usize) -> Vec<Vec<usize>> {
    let mut distances: Vec<f64> =
        cosines.iter().enumerate().flat_map(|(row, cosines)| cosines[row + 1..].iter().map(|c| 1.0 - c)).collect();
    let tree = kodama::linkage(&mut distances, cosines.len(), kodama::Method::Average);
    // Each step makes the next group out of two earlier ones.
    let mut groups: Vec<Vec<usize>> = (0..cosines.len()).map(|index| vec![index]).collect();
    for step in &tree.steps()[..cosines.len() - clusters] {
        let mut merged = [step.cluster1, step.cluster2].map(|index| std::mem::take(&mut groups[index])).concat();
        merged.sort_unstable();
        groups.push(merged);
    }
    groups.retain(|group| !group.is_empty());
    groups.sort();
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_joined_by_their_mean_distance() {
        // After 0 and 1 join, 2 is nearest to one of them, but nearer on average to 3.
        let cosines =
            [[1.0, 0.9, 0.8, 0.0], [0.9, 1.0, 0.2, 0.0], [0.8, 0.2, 1.0, 0.6], [0.0, 0.0, 0.6, 1.0]].map(Vec::from);
        assert_eq!(cluster(&cosines, 3), [vec![0, 1], vec![2], vec![3]]);
        assert_eq!(cluster(&cosines, 2), [[0, 1], [2, 3]]);
    }
}
