//! A run's profile, as a table.

use std::cmp::Reverse;
use std::time::Duration;

use syncut::{MeasuredSite, Profile, location};

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// The kernels, regions and waits, the longest total first.
pub fn table(profile: &Profile, ir_name: &str, is_simulated: bool) -> String {
    let work = profile.work.iter().map(|work| (work.time, work.count, work.name.clone(), &work.origin));
    let wait = |site: &MeasuredSite| format!("sync {} ({})", site.id, site.kind);
    let waits = profile.sites.iter().map(|site| (site.waited, site.syncs, wait(site), &site.origin));
    let mut rows = Vec::from_iter(work.chain(waits));
    rows.sort_by_key(|&(time, ..)| Reverse(time));
    let width = rows.iter().map(|(_, _, what, _)| what.len()).max().unwrap_or(0);
    let mut lines = vec![format!("{:>12} {:>9} {:>10}  {:width$}  where", "µs", "count", "µs each", "what")];
    for (time, count, what, origin) in rows {
        let (time, at) = (microseconds(time), location::shown_with_call(origin, ir_name));
        lines.push(format!("{time:12.1} {count:9} {:10.1}  {what:width$}  {at}", time / count as f64));
    }
    let syncs: u64 = profile.sites.iter().map(|site| site.syncs).sum();
    let waited = microseconds(profile.sites.iter().map(|site| site.waited).sum());
    let busy = microseconds(profile.work.iter().map(|work| work.time).sum());
    lines.push(format!(
        "The device worked for {busy:.1} µs. The host waited for {waited:.1} µs; syncs: {syncs}."
    ));
    lines.extend(
        is_simulated.then(|| "The simulated device's counts are a GPU's, but its times are not.".into()),
    );
    lines.join("\n")
}
