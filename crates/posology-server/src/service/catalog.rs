//! Listing what the server has, and adding vectors to it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use posology_engine::Engine;
use posology_lab::profile::Window;
use posology_lab::{Concept, Name, Origin, PairSet, Profile, Reading, Training, Voice};
use serde_json::Value;

use super::{Service, qualified};
use crate::error::require;
use crate::wire::{self, ExtractRequest, List, Model, VectorEntry, VoiceEntry, Windows};
use crate::work::{Reservation, Reserved, reserve};
use crate::{ApiError, limits};

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Service {
    pub fn model(&self) -> Model {
        let engine = self.lab.engine();
        Model {
            id: self.lab.checkpoint().name().into(),
            object: "model",
            created: self.started,
            owned_by: "posology",
            binding: self.lab.store().binding().sha256.clone(),
            precision: engine.precision(),
            device: engine.device().into(),
            layers: engine.config().layers,
            context_length: engine.context(),
            sampling_defaults: engine.default_sampling().into(),
        }
    }

    pub fn calibration(&self) -> Result<Profile, ApiError> {
        Ok(self.lab.store().current_profile()?)
    }

    /// The store's vectors, and the built-in concepts that are not extracted yet.
    pub fn vectors(&self) -> List<VectorEntry> {
        let flows = self.calibration().map(|profile| profile.flows.into_keys()).unwrap_or_default();
        let names: BTreeSet<_> =
            self.lab.store().names().into_iter().chain(Concept::built_in_names()).chain(flows).collect();
        names.into_iter().map(|name| self.entry(name)).collect::<Vec<_>>().into()
    }

    fn entry(&self, name: Name) -> VectorEntry {
        let store = self.lab.store();
        let origin = store.origin(&name).ok().flatten();
        let (asset, error) =
            store.get(&name).map_or_else(|error| (None, Some(error.to_string())), |asset| (asset, None));
        let calibration = asset.as_ref().and_then(|asset| self.lab.calibration(&name, asset).ok().flatten());
        let own_concept = (origin != Some(Origin::User)).then_some(&name);
        let concept = calibration
            .as_ref()
            .map(|c| &c.concept)
            .or(own_concept)
            .and_then(|name| store.concept(name).ok().flatten());
        let sweep = calibration.as_ref().and_then(|calibration| calibration.sweep.as_ref());
        let alphas = |window: &Option<Window>| window.as_ref().map(|w| [w.weakest, w.recommended, w.strongest]);
        let (evidence, void) = self
            .lab
            .qualification(&name)
            .map_or_else(|error| (None, Some(error.to_string())), |evidence| (evidence, None));
        VectorEntry {
            accepted: evidence.iter().flat_map(|evidence| evidence.accepted()).map(|strength| strength.alpha).collect(),
            void,
            grade: calibration.as_ref().map(|calibration| calibration.intrinsic.grade),
            inject_layer: sweep.map(|sweep| sweep.layer),
            probe_layer: calibration.as_ref().map(|calibration| calibration.intrinsic.probe_layer),
            windows: sweep.map(|sweep| Windows {
                negative: alphas(&sweep.negative),
                positive: alphas(&sweep.positive),
                open: [&sweep.negative, &sweep.positive]
                    .map(|window| window.as_ref().is_some_and(|w| sweep.is_open(w))),
            }),
            reachable: calibration.as_ref().and_then(|calibration| Some(calibration.dose.as_ref()?.reachable)),
            flow: concept.as_ref().is_some_and(|concept| store.has_learned(concept).unwrap_or(false)),
            flow_reachable: self.lab.flow_dosing(&name).ok().flatten().and_then(|dosing| Some(dosing.dose?.reachable)),
            name,
            extracted: origin.is_some(),
            poles: concept.as_ref().map(|concept| [concept.negative.label.clone(), concept.positive.label.clone()]),
            description: concept.map(|concept| concept.description),
            sha256: asset.as_ref().map(|asset| asset.sha256.clone()),
            origin,
            method: asset.as_ref().and_then(|asset| asset.vector.provenance.method.clone()),
            layers: asset.iter().flat_map(|asset| asset.vector.layers().keys().copied()).collect(),
            error,
        }
    }

    pub fn voices(&self) -> Result<List<VoiceEntry>, ApiError> {
        let profile = self.lab.store().profile()?;
        let entry = |voice: Voice| {
            let shift = profile.voices.get(&voice.name).filter(|shift| shift.sha256 == voice.sha256()).cloned();
            VoiceEntry { sha256: voice.sha256(), strings: voice.entries.len(), name: voice.name, shift }
        };
        Ok(self.lab.voices()?.into_iter().map(entry).collect::<Vec<_>>().into())
    }

    /// Fits a vector to some pairs and stores it. It blocks until the vector is ready.
    pub fn extract(&self, body: Value) -> Result<VectorEntry, ApiError> {
        self.extract_within_budget(Reserved { value: body, memory: Reservation::unlimited() })
    }

    /// As [`Service::extract`], for a client. Dropping the future stops the extraction, and nothing is stored.
    pub(crate) async fn extract_cancellably(&self, body: Reserved<Value>) -> Result<VectorEntry, ApiError> {
        let is_cancelled = Arc::default();
        let _guard = CancelOnDrop(Arc::clone(&is_cancelled));
        self.off_thread(move |service| Engine::run_cancellable(is_cancelled, || service.extract_within_budget(body)))
            .await
    }

    fn extract_within_budget(&self, body: Reserved<Value>) -> Result<VectorEntry, ApiError> {
        let Reserved { value: body, mut memory } = body;
        if self.is_qualified_only {
            return Err(qualified::refusal("it makes no vectors"));
        }
        let ExtractRequest { name, pairs, method, read, force } = wire::parse(body)?;
        require!((1..=limits::PAIRS).contains(&pairs.len()), "pairs", "give from 1 to {} pairs", limits::PAIRS);
        self.lab.store().check_free(&name, Origin::User, force)?;
        let _place = reserve(&self.extractions, 1, "extractions")?;
        let set = PairSet { trait_name: Some(name.to_string()), pairs };
        let reading = read.unwrap_or(Reading::default_for(&set));
        let bytes = self.estimate_extraction_bytes(set.pairs.len(), reading);
        memory.grow(bytes, "send fewer pairs, or run `posology vector train`")?;
        let vector = self.lab.train(&set, &Training { reading: read, method, ..Training::default() })?;
        Engine::check_cancellation()?;
        self.lab.store().put(&name, &vector, Origin::User, force)?;
        Ok(self.entry(name))
    }

    /// Each text's residuals are kept at every layer, and each thread that fits a layer copies that layer as f64.
    fn estimate_extraction_bytes(&self, pair_count: usize, reading: Reading) -> usize {
        let (config, thread_count) = (self.lab.engine().config(), self.lab.engine().pool().threads());
        let pooling_count = if reading == Reading::ReplyMean { 2 } else { 1 };
        let bytes_per_dimension =
            config.layers * pooling_count * size_of::<f32>() + thread_count.min(config.layers) * size_of::<f64>();
        2 * pair_count * config.width * bytes_per_dimension
    }
}
