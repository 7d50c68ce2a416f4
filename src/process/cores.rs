//! How many threads are worth running. SMT siblings share one core's vector units, and a step that
//! gives an efficiency core a share waits for it, so only performance cores count, once each.
#![allow(unsafe_code)]

use std::thread;

/// The performance cores that this thread may run on, within the cgroup's quota. Where the system
/// does not tell its CPUs apart, all of them count.
pub(crate) fn performance_cores() -> usize {
    // This counts the affinity mask and the quota.
    let allowed = thread::available_parallelism().map_or(1, usize::from);
    system::cores().filter(|&cores| cores > 0).map_or(allowed, |cores| cores.min(allowed))
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeSet;
    use std::ops::RangeInclusive;
    use std::path::Path;
    use std::{fs, mem};

    /// In percent of the fastest core's capacity. Arm's little cores have about half or less, and
    /// the middle ones of three kinds have more than this.
    const LEAST_CAPACITY: usize = 60;

    pub fn cores() -> Option<usize> {
        Some(count(Path::new("/sys/devices"), affinity()?))
    }

    fn affinity() -> Option<Vec<usize>> {
        // SAFETY: zeros are an empty set, and no call goes beyond its size.
        unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            let size = size_of_val(&set);
            (libc::sched_getaffinity(0, size, &mut set) == 0)
                .then(|| (0..8 * size).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
        }
    }

    /// The fastest cores among `cpus`, by what sysfs says under `devices`.
    fn count(devices: &Path, mut cpus: Vec<usize>) -> usize {
        let read = |file: &str| list(&fs::read_to_string(devices.join(file)).unwrap_or_default());
        let first_in = |cpu: usize, file: &str| {
            read(&format!("system/cpu/cpu{cpu}/{file}")).first().map(|range| *range.start())
        };

        // Intel's efficiency cores have performance counters of their own.
        let atoms = ["cpu_atom/cpus", "cpu_lowpower/cpus"].map(read).concat();
        let is_atom = |cpu: &usize| atoms.iter().any(|range| range.contains(cpu));
        if !cpus.iter().all(is_atom) {
            cpus.retain(|cpu| !is_atom(cpu));
        }
        let capacities: Vec<_> = cpus.iter().map(|&cpu| first_in(cpu, "cpu_capacity")).collect();
        let least = capacities.iter().flatten().max().map_or(0, |most| most * LEAST_CAPACITY / 100);
        let fast =
            cpus.iter().zip(capacities).filter(|(_, own)| own.is_none_or(|own| own >= least));
        // A core goes by its first sibling.
        let cores =
            fast.map(|(&cpu, _)| first_in(cpu, "topology/thread_siblings_list").unwrap_or(cpu));
        cores.collect::<BTreeSet<_>>().len()
    }

    /// The numbers in a text such as `0-3,8`.
    fn list(text: &str) -> Vec<RangeInclusive<usize>> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        text.trim().split(',').filter_map(range).collect()
    }

    #[cfg(test)]
    mod tests {
        use std::path::PathBuf;

        use super::*;

        struct Sysfs(PathBuf);

        impl Sysfs {
            fn new(name: &str) -> Self {
                Self(std::env::temp_dir().join(format!("tannin-{name}-{}", std::process::id())))
            }

            fn write(&self, file: &str, text: impl ToString) {
                let path = self.0.join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text.to_string() + "\n").unwrap();
            }

            fn siblings(&self, cpu: usize, text: impl ToString) {
                self.write(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"), text);
            }

            fn count(&self, cpus: impl IntoIterator<Item = usize>) -> usize {
                count(&self.0, cpus.into_iter().collect())
            }
        }

        impl Drop for Sysfs {
            fn drop(&mut self) {
                let _ = fs::remove_dir_all(&self.0);
            }
        }

        #[test]
        fn siblings_count_once_within_the_affinity_mask() {
            let sysfs = Sysfs::new("smt");
            (0..16).for_each(|cpu| sysfs.siblings(cpu, format!("{},{}", cpu % 8, cpu % 8 + 8)));
            assert_eq!(sysfs.count(0..16), 8);
            assert_eq!(sysfs.count(8..12), 4);
            assert_eq!(sysfs.count([1, 9, 10]), 2);
        }

        #[test]
        fn intels_efficiency_cores_count_only_if_there_are_no_others() {
            let sysfs = Sysfs::new("hybrid");
            (0..12).for_each(|cpu| sysfs.siblings(cpu, format!("{}-{}", cpu & !1, cpu | 1)));
            (12..22).for_each(|cpu| sysfs.siblings(cpu, cpu));
            sysfs.write("cpu_atom/cpus", "12-19");
            sysfs.write("cpu_lowpower/cpus", "20-21");
            assert_eq!(sysfs.count(0..22), 6);
            assert_eq!(sysfs.count(10..16), 1);
            assert_eq!(sysfs.count(12..20), 8);
        }

        #[test]
        fn arms_little_cores_count_only_if_there_are_no_others() {
            let sysfs = Sysfs::new("little");
            for (cpu, capacity) in [400, 400, 400, 400, 820, 820, 820, 1024].iter().enumerate() {
                sysfs.siblings(cpu, cpu);
                sysfs.write(&format!("system/cpu/cpu{cpu}/cpu_capacity"), capacity);
            }
            assert_eq!(sysfs.count(0..8), 4);
            assert_eq!(sysfs.count(0..3), 3);
        }

        #[test]
        fn a_cpu_of_which_nothing_is_known_is_a_core() {
            let sysfs = Sysfs::new("silent");
            assert_eq!(sysfs.count(0..6), 6);
            sysfs.siblings(1, "");
            sysfs.siblings(2, "unknown");
            sysfs.write("cpu_atom/cpus", "");
            sysfs.write("system/cpu/cpu0/cpu_capacity", 1024);
            assert_eq!(sysfs.count(0..6), 6);
        }
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::ffi::CStr;
    use std::ptr;

    /// Level 0 is the fastest. Older systems have no levels.
    pub fn cores() -> Option<usize> {
        number(c"hw.perflevel0.physicalcpu").or_else(|| number(c"hw.physicalcpu"))
    }

    fn number(name: &CStr) -> Option<usize> {
        let (mut value, mut size) = (0 as libc::c_int, size_of::<libc::c_int>());
        // SAFETY: it writes at most `size` bytes to `value`.
        let status = unsafe {
            libc::sysctlbyname(
                name.as_ptr(),
                (&raw mut value).cast(),
                &mut size,
                ptr::null_mut(),
                0,
            )
        };
        usize::try_from(value).ok().filter(|_| status == 0)
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod system {
    pub fn cores() -> Option<usize> {
        None
    }
}
