//! Admission of runs to a device, so that those that run together fit its memory.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

#[derive(Default)]
struct Usage {
    /// The device's free memory when no run held a reservation.
    capacity_bytes: usize,
    reserved_bytes: usize,
    reservation_count: usize,
}

/// The memory of one device.
#[derive(Default)]
pub struct MemoryBudget {
    usage: Mutex<Usage>,
    released: Condvar,
}

/// Returns its bytes to the budget when dropped.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    byte_count: usize,
}

impl MemoryBudget {
    /// Blocks until `byte_count` fits beside the other reservations. Estimates are generous, so a run that exceeds the
    /// whole capacity is still admitted once it is alone.
    ///
    /// `reclaim_memory` frees what ended runs left in caches, and returns the device's free bytes.
    pub fn reserve(self: Arc<Self>, byte_count: usize, reclaim_memory: impl FnOnce() -> usize) -> Reservation {
        let must_wait =
            |usage: &mut Usage| usage.reservation_count > 0 && usage.reserved_bytes + byte_count > usage.capacity_bytes;
        // `reclaim_memory` may panic, but only before the usage changes.
        let usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        let mut usage = self.released.wait_while(usage, must_wait).unwrap_or_else(PoisonError::into_inner);
        let free_bytes = reclaim_memory();
        if usage.reservation_count == 0 {
            usage.capacity_bytes = free_bytes;
        }
        usage.reserved_bytes += byte_count;
        usage.reservation_count += 1;
        drop(usage);
        Reservation { budget: self, byte_count }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut usage = self.budget.usage.lock().unwrap_or_else(PoisonError::into_inner);
        usage.reserved_bytes -= self.byte_count;
        usage.reservation_count -= 1;
        self.budget.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_reservations_never_exceed_the_capacity() {
        let budget = Arc::new(MemoryBudget::default());
        let held_count = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    let _reservation = budget.clone().reserve(30, || 100);
                    assert!(held_count.fetch_add(1, Ordering::SeqCst) < 3);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    held_count.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
    }

    #[test]
    fn reservations_that_fit_or_are_alone_do_not_block() {
        let budget = Arc::new(MemoryBudget::default());
        drop(budget.clone().reserve(500, || 100));
        // Free memory falls as runs allocate, which must not shrink the capacity.
        let _held = [100, 50, 10].map(|free_bytes| budget.clone().reserve(33, || free_bytes));
        assert_eq!(budget.usage.lock().unwrap().reserved_bytes, 99);
    }
}
