//! Claims: how processes that share a store keep from doing one unit twice.
//!
//! A claim is a lock on a file beside the unit. The system lets go of it when its process dies, so there is no lease to
//! renew and no clock to trust.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Unit;
use super::files::open_lock;
use crate::{Error, Result};

/// How often a waiting process asks after the claims of others.
const POLL: Duration = Duration::from_millis(100);

/// The sole right to do a unit, until it is dropped.
pub(crate) struct Claim {
    unit: Unit,
    _lock: File,
}

pub(crate) enum Standing<T> {
    Saved(T),
    Ours(Claim),
    Theirs,
}

/// Makes an NFS client see what other machines have put in a folder. It checks its cache when a folder is opened.
pub(super) fn refresh(folder: &Path) {
    let _ = fs::read_dir(folder);
}

/// Gives other processes time to get on with their units.
pub(crate) fn pause() {
    std::thread::sleep(POLL);
}

impl Unit {
    fn claim_path(&self) -> PathBuf {
        self.0.with_extension("claim")
    }

    fn folder(&self) -> &Path {
        self.0.parent().expect("a unit lies in the folder of its kind")
    }

    /// Its kind and its key, as `KIND/SHA256`.
    pub(crate) fn name(&self) -> String {
        let [kind, key] = [self.folder().file_name(), self.0.file_stem()].map(Option::unwrap_or_default);
        format!("{}/{}", kind.display(), key.display())
    }

    /// Claims the unit, unless it is saved or another has it. This never waits.
    pub(crate) fn try_claim<T: DeserializeOwned>(&self) -> Result<Standing<T>> {
        if let Some(result) = self.load() {
            return Ok(Standing::Saved(result));
        }
        let path = self.claim_path();
        let lock = open_lock(&path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Standing::Theirs),
            // Another machine has just finished the unit, and removed the file.
            Err(TryLockError::Error(error)) if error.kind() == ErrorKind::StaleNetworkFileHandle => {
                return Ok(Standing::Theirs);
            }
            Err(TryLockError::Error(error)) => {
                return Err(Error::file(&path, format!("a store needs a file system with locks: {error}")));
            }
        }
        let claim = Claim { unit: self.clone(), _lock: lock };
        // It may have been finished between the look above and the lock.
        refresh(self.folder());
        let Some(result) = self.load() else { return Ok(Standing::Ours(claim)) };
        claim.remove();
        Ok(Standing::Saved(result))
    }

    /// Whether a living process is at work on it.
    pub(crate) fn is_claimed(&self) -> bool {
        File::open(self.claim_path()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The saved result, which is awaited if another process is at it, and else made by `work`.
    pub(super) fn load_or_do<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        loop {
            match self.try_claim()? {
                Standing::Saved(result) => return Ok(result),
                Standing::Ours(claim) => return work().and_then(|result| claim.finish(&result).map(|()| result)),
                Standing::Theirs => pause(),
            }
        }
    }
}

impl Claim {
    pub(crate) fn finish(self, result: &impl Serialize) -> Result<()> {
        self.unit.save(result)?;
        self.remove();
        Ok(())
    }

    /// Only once the unit is saved: two processes may then lock different files of this name, and both find the result.
    fn remove(self) {
        let _ = fs::remove_file(self.unit.claim_path());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_claim_keeps_others_off_until_it_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let unit = Unit(folder.path().join("kind/key.json"));
        let standing = || unit.try_claim::<u8>().unwrap();
        let Standing::Ours(abandoned) = standing() else { panic!("no one has it yet") };
        assert!(unit.is_claimed() && matches!(standing(), Standing::Theirs));
        drop(abandoned);
        assert!(!unit.is_claimed());
        let Standing::Ours(claim) = standing() else { panic!("it was given up") };
        claim.finish(&7).unwrap();
        assert!(matches!(standing(), Standing::Saved(7)) && !unit.claim_path().exists());
    }

    #[test]
    fn racing_workers_do_each_unit_once_and_all_get_its_result() {
        let (folder, done) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let square = |number: usize| {
            let work = || Ok(number * number).inspect(|_| _ = done.fetch_add(1, Ordering::Relaxed));
            Unit(folder.path().join(format!("{number}.json"))).load_or_do(work).unwrap()
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!((0..100).all(|number| square(number) == number * number)));
            }
        });
        assert_eq!((done.into_inner(), fs::read_dir(folder.path()).unwrap().count()), (100, 100));
    }
}
