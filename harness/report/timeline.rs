//! Where things go in the picture of a run. templates/timeline.html draws it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::explain;
use crate::outcome::{Call, Object};
use crate::{Outcome, text};

/// The plot's edges, in a picture 1000 wide.
pub const LEFT: u32 = 190;
pub const RIGHT: u32 = 970;
const TOP: u32 = 34;
const LANE_HEIGHT: u32 = 20;
const CHART_HEIGHT: u32 = 120;
const LABEL_WIDTH: usize = 22;
const STEP_LANES: usize = 12;
const PROCESS_LANES: usize = 24;
/// As many as the style sheet has colours for.
const SEGMENTS: usize = 6;
/// Above this, counts go on a logarithmic scale, or garbage would flatten the true ones.
const LINEAR_LIMIT: u64 = 100_000;

pub struct Timeline {
    pub height: u32,
    /// Along the time axis.
    pub ticks: Vec<Tick>,
    pub lanes: Vec<Lane>,
    pub chart: Option<Chart>,
}

pub struct Tick {
    pub at: u32,
    pub label: String,
}

/// A step or a process.
pub struct Lane {
    pub label: String,
    pub tip: String,
    pub is_step: bool,
    pub y: u32,
    pub from: u32,
    pub to: u32,
    pub marks: Vec<Mark>,
}

/// The calls of one kind that fall on one spot.
pub struct Mark {
    pub x: u32,
    pub kind: Kind,
    pub tip: String,
}

/// In the order of drawing, so that nothing hides a faulted call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Ok,
    Failed,
    Faulted,
}

/// Attach counts over time.
pub struct Chart {
    pub top: u32,
    pub title: String,
    pub ticks: Vec<Tick>,
    pub series: Vec<Series>,
}

/// One segment's counts.
pub struct Series {
    pub label: String,
    pub label_y: u32,
    pub path: String,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: u32,
    pub y: u32,
    pub count: u64,
    pub faulted: bool,
}

/// The time axis, by its length in seconds.
#[derive(Clone, Copy)]
struct Axis(f64);

impl Axis {
    fn x(self, time: Duration) -> u32 {
        LEFT + (time.as_secs_f64() / self.0 * f64::from(RIGHT - LEFT)).round() as u32
    }

    fn ticks(self) -> Vec<Tick> {
        let gap = round_up(self.0 * 1e6 / 8.0);
        let times = (0..).map(|index| Duration::from_micros(index * gap));
        times
            .take_while(|time| time.as_secs_f64() <= self.0)
            .map(|time| Tick {
                at: self.x(time),
                label: if time.is_zero() { "0".into() } else { format!("{time:?}") },
            })
            .collect()
    }
}

/// The least of 1, 2, 5, 10, 20... that is at least `value`.
fn round_up(value: f64) -> u64 {
    let mut round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    round.find(|&round| round as f64 >= value).unwrap_or(u64::MAX)
}

impl Timeline {
    /// `None` if nothing ran.
    pub fn of(outcome: &Outcome) -> Option<Timeline> {
        let step_ends = outcome.steps.iter().map(|step| step.started + step.duration);
        let end = step_ends.chain(outcome.calls.iter().map(|call| call.time)).max()?;
        let axis = Axis(end.as_secs_f64().max(1e-4));

        let steps = outcome.steps.iter().take(STEP_LANES).map(|step| Lane {
            label: text::cut(&format!("step {}", text::line(&step.id)), LABEL_WIDTH),
            tip: format!("step {}: {}", text::line(&step.id), step.ending),
            is_step: true,
            y: 0,
            from: axis.x(step.started),
            to: axis.x(step.started + step.duration),
            marks: Vec::new(),
        });
        let mut lanes: Vec<_> = steps.chain(process_lanes(&outcome.calls, axis)).collect();
        let mut height = TOP;
        for lane in &mut lanes {
            lane.y = height;
            height += LANE_HEIGHT;
        }
        let chart = chart(&outcome.calls, axis, height + LANE_HEIGHT);
        let height = chart.as_ref().map_or(height, |chart| chart.top + CHART_HEIGHT + 14);
        Some(Timeline { height, ticks: axis.ticks(), lanes, chart })
    }
}

/// The calls that have a key, grouped by it, in the order of each group's first call.
fn group<K: Ord>(calls: &[Call], key: impl Fn(&Call) -> Option<K>) -> Vec<Vec<&Call>> {
    let mut groups = BTreeMap::<K, Vec<&Call>>::new();
    for (call, key) in calls.iter().filter_map(|call| Some((call, key(call)?))) {
        groups.entry(key).or_default().push(call);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|calls| calls.sort_by_key(|call| call.time));
    groups.sort_by_key(|calls| calls[0].time);
    groups
}

fn process_lanes(calls: &[Call], axis: Axis) -> Vec<Lane> {
    let mut processes = group(calls, |call| Some(call.pid));
    let others = processes.split_off(processes.len().min(PROCESS_LANES));
    let own_lane = |calls: &Vec<&Call>| {
        // The last name is the one after any exec.
        let last = calls[calls.len() - 1];
        let exe = text::cut(&text::line(&last.exe), LABEL_WIDTH - 8);
        lane(format!("{exe}[{}]", last.pid), calls, axis)
    };
    let mut lanes: Vec<_> = processes.iter().map(own_lane).collect();
    if !others.is_empty() {
        lanes.push(lane(format!("{} more", others.len()), &others.concat(), axis));
    }
    lanes
}

fn lane(label: String, calls: &[&Call], axis: Axis) -> Lane {
    let mut spots = BTreeMap::<(Kind, u32), (&Call, u64)>::new();
    for &call in calls {
        let kind = match (&call.fault, call.errno) {
            (Some(_), _) => Kind::Faulted,
            (None, 0) => Kind::Ok,
            (None, _) => Kind::Failed,
        };
        spots.entry((kind, axis.x(call.time) & !1)).or_insert((call, 0)).1 += 1;
    }
    let mark = |((kind, x), (first, count)): ((Kind, u32), (&Call, u64))| {
        let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        Mark { x, kind, tip: text::cut(&explain::call_line(first), 200) + &more }
    };
    let marks: Vec<_> = spots.into_iter().map(mark).collect();
    Lane {
        label,
        tip: text::count(calls.len() as u64, "call"),
        is_step: false,
        y: 0,
        from: marks.iter().map(|mark| mark.x).min().unwrap_or(LEFT),
        to: marks.iter().map(|mark| mark.x).max().unwrap_or(LEFT),
        marks,
    }
}

fn chart(calls: &[Call], axis: Axis, top: u32) -> Option<Chart> {
    let mut segments = group(calls, |call| match call.object {
        Object::Segment { id, .. } if call.nattch.is_some() => Some(id),
        _ => None,
    });
    let peak = |calls: &[&Call]| calls.iter().filter_map(|call| call.nattch).max();
    let mut title = String::from("attach count");
    if segments.len() > SEGMENTS {
        title += &format!(", the highest {SEGMENTS} of {} segments", segments.len());
        segments.sort_by_key(|calls| std::cmp::Reverse(peak(calls)));
        segments.truncate(SEGMENTS);
    }
    let highest = segments.iter().filter_map(|calls| peak(calls)).max()?;
    let logarithmic = highest > LINEAR_LIMIT;
    let marked: Vec<u64> = if logarithmic {
        title += " (logarithmic)";
        let powers = (2..=highest.ilog10()).rev().step_by(highest.ilog10() as usize / 4);
        powers.map(|power| 10u64.pow(power)).chain([0]).collect()
    } else {
        let gap = round_up(highest as f64 / 4.0);
        (0..=highest.div_ceil(gap).max(1)).map(|index| index * gap).collect()
    };
    let scale = |count: u64| if logarithmic { (count as f64).ln_1p() } else { count as f64 };
    let ceiling = scale(marked.iter().copied().fold(highest, u64::max));
    let y = |count| top + ((1.0 - scale(count) / ceiling) * f64::from(CHART_HEIGHT)).round() as u32;
    let tick = |&count: &u64| Tick {
        at: y(count),
        label: if logarithmic && count > 0 { format!("{count:e}") } else { count.to_string() },
    };
    let label_ys = (top + 6..).step_by(18);
    let series = segments.iter().zip(label_ys).map(|(calls, at)| series(calls, at, axis, y));
    Some(Chart { top, title, ticks: marked.iter().map(tick).collect(), series: series.collect() })
}

fn series(calls: &[&Call], label_y: u32, axis: Axis, y: impl Fn(u64) -> u32) -> Series {
    let point = |call: &&Call| {
        let count = call.nattch?;
        Some(Point { x: axis.x(call.time), y: y(count), count, faulted: call.fault.is_some() })
    };
    let mut points: Vec<_> = calls.iter().filter_map(point).collect();
    points.dedup_by_key(|point| (point.x, point.y, point.faulted));
    let mut path = format!("M{} {}", points[0].x, points[0].y);
    path.extend(points[1..].iter().map(|point| format!("H{}V{}", point.x, point.y)));
    let label = match calls[0].object {
        Object::Segment { key: libc::IPC_PRIVATE, id } => format!("id {id}"),
        Object::Segment { key, .. } => format!("key {key:#x}"),
        ref other => other.to_string(),
    };
    Series { label, label_y, path, points }
}
