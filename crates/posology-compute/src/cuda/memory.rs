//! The device's memory, and rows in it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::driver::{Address, Driver, Pinned};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An operation has no way to fail, so an error of the device unwinds to whoever runs the step.
pub(super) fn expect_device_ok<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("on the GPU: {error}"))
}

pub(super) struct Memory {
    pub(super) driver: Arc<dyn Driver>,
    /// Dropped, but queued commands may still use them.
    retired: Mutex<Vec<Address>>,
    /// Kept from weights, the cache and other programs, until a step finds nothing else.
    reserved: Mutex<Vec<Address>>,
}

pub(super) struct Buffer {
    pub(super) address: Address,
    pub(super) bytes: usize,
    memory: Arc<Memory>,
}

impl Memory {
    pub(super) fn new(driver: Arc<dyn Driver>) -> Arc<Self> {
        Arc::new(Self { driver, retired: Mutex::default(), reserved: Mutex::default() })
    }

    /// The size of the pieces in which large work is done, and in which small matrices are kept together.
    pub(super) fn slab_bytes(&self) -> usize {
        self.driver.properties().memory_bytes / 256
    }

    pub(super) fn reserve(&self, bytes: usize) -> io::Result<()> {
        lock(&self.reserved).push(self.driver.allocate(bytes)?);
        Ok(())
    }

    pub(super) fn allocate(self: &Arc<Self>, bytes: usize) -> io::Result<Buffer> {
        Ok(Buffer { address: self.driver.allocate(bytes)?, bytes, memory: Arc::clone(self) })
    }

    pub(super) fn allocate_for_step(self: &Arc<Self>, bytes: usize) -> Buffer {
        expect_device_ok(self.allocate(bytes).or_else(|_| {
            self.free_all(&self.reserved);
            self.allocate(bytes)
        }))
    }

    pub(super) fn has_retired(&self) -> bool {
        !lock(&self.retired).is_empty()
    }

    /// No command may be queued or running.
    pub(super) fn free_retired(&self) {
        self.free_all(&self.retired);
    }

    fn free_all(&self, addresses: &Mutex<Vec<Address>>) {
        lock(addresses).drain(..).for_each(|address| self.driver.free(address));
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.free_all(&self.retired);
        self.free_all(&self.reserved);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.memory.retired).push(self.address);
    }
}

/// A buffer that stays where it is until it must grow, which loses what it held.
#[derive(Default)]
pub(super) struct Scratch(Option<Buffer>);

impl Scratch {
    pub(super) fn fit(&mut self, memory: &Arc<Memory>, bytes: usize) -> Address {
        let held = self.0.as_ref().map_or(0, |buffer| buffer.bytes);
        if held < bytes {
            self.0 = Some(memory.allocate_for_step(bytes.max(held + held / 4)));
        }
        self.address()
    }

    pub(super) fn address(&self) -> Address {
        self.0.as_ref().map_or(0, |buffer| buffer.address)
    }
}

/// Takes a buffer of at least `byte_count` bytes from `idle`, or pins one. Those that are too small are freed.
pub(super) fn take_pinned(idle: &mut Vec<Pinned>, memory: &Memory, byte_count: usize) -> Pinned {
    idle.retain_mut(|buffer| (**buffer).as_mut().len() >= byte_count);
    idle.pop().unwrap_or_else(|| expect_device_ok(memory.driver.pin(byte_count.next_power_of_two())))
}

/// Any number of f32 rows of one width.
pub struct Rows {
    storage: Scratch,
    pub(super) width: usize,
    pub(super) count: usize,
    /// Idle buffers to read them to. The last holds the latest read.
    pub(super) host_buffers: Vec<Pinned>,
}

/// Where some rows are.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct View {
    pub(super) address: Address,
    pub(super) width: usize,
    pub(super) count: usize,
}

impl Rows {
    pub(super) fn new(width: usize) -> Self {
        Self { storage: Scratch::default(), width, count: 0, host_buffers: Vec::new() }
    }

    pub(super) fn address(&self) -> Address {
        self.storage.address()
    }

    pub(super) fn view(&self) -> View {
        View { address: self.address(), width: self.width, count: self.count }
    }

    pub(super) fn resize(&mut self, memory: &Arc<Memory>, count: usize) -> View {
        self.count = count;
        self.storage.fit(memory, 4 * count * self.width);
        self.view()
    }
}

impl View {
    pub(super) fn in_scratch(scratch: &mut Scratch, memory: &Arc<Memory>, count: usize, width: usize) -> Self {
        Self { address: scratch.fit(memory, 4 * count * width), width, count }
    }
}
