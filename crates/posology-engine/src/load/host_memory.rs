//! How much host memory this process may use.

use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::LoadError;

/// The limits on this process's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostMemory {
    /// Physical memory, or the lowest limit of the process's cgroup and its ancestors, as in a SLURM job.
    pub(crate) max_resident_bytes: usize,
    /// The address space that `ulimit -v` and `ulimit -d` still allow, if either is set.
    free_virtual_bytes: Option<usize>,
}

impl HostMemory {
    pub(crate) fn read_limits() -> Result<Self, LoadError> {
        let mut system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()))
                .map_err(|error| LoadError::Device(format!("could not read the size of system memory: {error}")))?;
        let process = sysinfo::get_current_pid().ok().and_then(|pid| {
            let refresh = ProcessRefreshKind::nothing().with_memory().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh);
            system.process(pid)
        });
        let (process_cgroup, mapped_bytes) =
            (process.and_then(Process::cgroup_limits), process.map_or(0, Process::virtual_memory));
        // `System::cgroup_limits` reads only the root cgroup, which is a container's own but not a SLURM job's.
        let cgroup = process_cgroup.or_else(|| system.cgroup_limits());
        Ok(Self {
            max_resident_bytes: cgroup.map_or(system.total_memory(), |limits| limits.total_memory) as usize,
            free_virtual_bytes: get_virtual_limit().map(|limit| limit.saturating_sub(mapped_bytes) as usize),
        })
    }

    /// The memory that can be allocated while `file_bytes` of files are mapped. Those count only as address space.
    pub(crate) fn get_allocatable_bytes(&self, file_bytes: usize) -> usize {
        self.free_virtual_bytes.map_or(usize::MAX, |free| free.saturating_sub(file_bytes)).min(self.max_resident_bytes)
    }
}

#[cfg(target_os = "linux")]
fn get_virtual_limit() -> Option<u64> {
    let limits =
        [rlimit::Resource::AS, rlimit::Resource::DATA].into_iter().filter_map(|resource| resource.get_soft().ok());
    limits.filter(|&limit| limit != rlimit::INFINITY).min()
}

#[cfg(not(target_os = "linux"))]
fn get_virtual_limit() -> Option<u64> {
    None
}

/// glibc reserves 64 MiB of address space for each thread's arena, so 64 threads alone would exhaust a limit of 4 GB.
#[allow(unsafe_code)]
pub(crate) fn limit_malloc_arenas() {
    if get_virtual_limit().is_some() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it takes no pointers, and sets one parameter under the allocator's own lock.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 4);
        }
    }
}
