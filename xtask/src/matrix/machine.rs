//! What Linux tells about the CPU and about other processes. Elsewhere these figures are left out.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than thread pools usually spin, for systems where we cannot look.
const BLIND_WAIT: Duration = Duration::from_millis(300);

pub fn cpu() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let flags: Vec<&str> = field(&info, "flags")
        .unwrap_or_default()
        .split(' ')
        .collect();
    let mut words = vec![field(&info, "model name")?];
    words.extend(
        ["avx2", "avx_vnni", "avx512_vnni", "amx_int8"]
            .into_iter()
            .filter(|flag| flags.contains(flag)),
    );
    Some(words.join(", "))
}

/// The most memory that the process has had resident.
pub fn peak_kib(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    field(&status, "VmHWM")?.strip_suffix(" kB")?.parse().ok()
}

/// The time that this process's finished children have spent on all cores.
pub fn children_cpu_seconds() -> Option<f64> {
    const TICKS_IN_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // After the program's name, `cutime` and `cstime` are fields 14 and 15.
    let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
    let ticks: Option<f64> = ticks.map(|field| field.parse::<f64>().ok()).sum();
    Some(ticks? / TICKS_IN_A_SECOND)
}

/// Waits until none of the process's threads runs; false if that takes too long.
pub fn wait_until_idle(process: u32) -> bool {
    let start = Instant::now();
    let mut idle_looks = 0;
    // Two looks in a row, since a thread may be caught between two bouts of spinning.
    while idle_looks < 2 {
        match is_running(process) {
            None => {
                sleep(BLIND_WAIT);
                break;
            }
            Some(true) if start.elapsed() > IDLE_TIMEOUT => return false,
            Some(true) => idle_looks = 0,
            Some(false) => idle_looks += 1,
        }
        sleep(Duration::from_millis(2));
    }
    true
}

fn is_running(process: u32) -> Option<bool> {
    let mut threads = fs::read_dir(format!("/proc/{process}/task"))
        .ok()?
        .flatten();
    Some(threads.any(|thread| {
        let status = fs::read_to_string(thread.path().join("status")).unwrap_or_default();
        field(&status, "State").is_some_and(|state| state.starts_with('R'))
    }))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn this_process_is_seen_running_and_holding_memory() {
        assert_eq!(is_running(std::process::id()), Some(true));
        assert!(peak_kib(std::process::id()).unwrap() > 100.0);
    }
}
