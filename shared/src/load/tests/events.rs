use prost::Message;

use super::*;
use crate::series::Precision;
use crate::stats::Random;
use crate::tfevents::proto::{DT_DOUBLE, DT_FLOAT, DT_INT64, Event, Metadata, Summary, Tensor};
use crate::tfevents::{record, scalar};

const NAME: &str = "events.out.tfevents.1.host";

fn ten_points() -> (Vec<u8>, Vec<(i64, f64)>) {
    (event_file(0.0, &["loss"], tens(10, 100)), tens(10, 100).map(|step| (step, step as f64)).collect())
}

/// The size of the file with so many of the ten points.
fn size_with(points: i64) -> usize {
    event_file(0.0, &["loss"], tens(10, 10 * points)).len()
}

fn tensor(tag: &str, plugin: Option<&str>, tensor: Tensor) -> Value {
    let metadata = plugin.map(|plugin| Metadata::of(plugin, &[]));
    Value { tag: tag.into(), tensor: Some(tensor), metadata, simple_value: None }
}

#[test]
fn scalars_are_read_in_every_encoding_and_nothing_else_is() {
    let float = |floats: &[f32]| Tensor { dtype: DT_FLOAT, floats: floats.into(), ..Tensor::default() };
    let packed = Tensor { dtype: DT_FLOAT, content: 2.5f32.to_le_bytes().into(), ..Tensor::default() };
    let mut writer = tfevents::Writer::new(START);
    for value in [
        Value::scalar("simple", 0.1),
        tensor("listed", Some("scalars"), float(&[1.5])),
        tensor("packed", Some("scalars"), packed),
        tensor("double", Some("scalars"), Tensor { dtype: DT_DOUBLE, doubles: vec![0.1], ..Tensor::default() }),
        tensor("long", Some("scalars"), Tensor { dtype: DT_INT64, longs: vec![-7], ..Tensor::default() }),
        tensor("histogram", Some("histograms"), float(&[1.0])),
        tensor("vector", None, float(&[1.0, 2.0])),
        Value::text("note", "hello"),
    ] {
        writer.summary(-1, START, vec![value]);
    }
    // A writer may name the plugin with a tag's first value only.
    writer.summary(5, START, vec![tensor("listed", None, float(&[3.0])), tensor("histogram", None, float(&[3.0]))]);
    let run = only_run(&[file(NAME, writer.finish())]);
    assert_eq!(series_names(&run), ["double", "listed", "long", "packed", "simple"]);
    assert_eq!(points(&run, "listed"), [(-1, 1.5), (5, 3.0)]);
    let firsts: Vec<_> = run.series.iter().map(|series| (series.values[0], series.precision)).collect();
    let (single, double) = (Precision::Single, Precision::Double);
    assert_eq!(firsts, [(0.1, double), (1.5, single), (-7.0, double), (2.5, single), (0.1f32.into(), single)]);
    assert_eq!(run.findings, []);
}

#[test]
fn the_borrowing_decoder_agrees_with_prost_whenever_it_answers() {
    let mut random = Random(1);
    let mut answered = [0; 2];
    for round in 0..40_000 {
        let values = (0..1 + random.below(3)).map(|_| {
            let (tag, number) = ("t".repeat(1 + random.below(200)), f32::from_bits(random.bits() as u32));
            let listed = Tensor { dtype: DT_FLOAT, floats: vec![number], ..Tensor::default() };
            if random.below(2) == 0 { Value::scalar(&tag, number) } else { tensor(&tag, Some("scalars"), listed) }
        });
        let summary = Some(Summary { values: values.collect() });
        let step = (random.bits() >> (1 + random.below(63))) as i64;
        let mut bytes =
            Event { wall_time: START + random.uniform(), step, summary, file_version: None }.encode_to_vec();
        let is_mutated = round % 2;
        if is_mutated == 1 {
            let at = random.below(bytes.len());
            bytes[at] ^= 1 << random.below(8);
        }
        let Some(fast) = scalar::decode(&bytes) else { continue };
        answered[is_mutated] += 1;
        let slow = Event::decode(&bytes[..]).unwrap();
        assert_eq!((fast.step, fast.wall_time.to_bits()), (slow.step, slow.wall_time.to_bits()));
        let values = slow.summary.unwrap().values.into_iter().map(|value| {
            let number = value.simple_value.map_or_else(|| value.tensor.unwrap().number().unwrap().0, f64::from);
            (value.tag, number.to_string())
        });
        assert!(fast.scalars().map(|scalar| (scalar.tag.to_vec(), f64::from(scalar.value).to_string())).eq(values));
    }
    assert!(answered[0] == 20_000 && answered[1] > 1000, "{answered:?}");
}

#[test]
fn a_file_cut_at_any_length_gives_its_whole_records() {
    let (bytes, all) = ten_points();
    let ends: Vec<usize> = (0..=10).map(size_with).collect();
    for length in 1..=bytes.len() {
        let run = only_run(&[file(NAME, &bytes[..length])]);
        let whole = ends.partition_point(|&end| end <= length);
        let got: Vec<_> = run.series.iter().flat_map(|series| series.points()).collect();
        assert_eq!(got, all[..whole.saturating_sub(1)]);
        if ends.contains(&length) {
            assert_eq!(run.findings, []);
        } else {
            let offset = whole.checked_sub(1).map_or(0, |last| ends[last]);
            assert_finds(&run, Code::Damaged, &format!("is cut off inside the record at byte {offset};"));
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_costs_one_record_and_gives_no_false_value() {
    let (bytes, mut all) = ten_points();
    all.remove(4);
    for at in size_with(4)..size_with(5) {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        let run = only_run(&[file(NAME, bytes)]);
        assert_eq!(points(&run, "loss"), all);
        assert_finds(&run, Code::Damaged, "fails its checksum");
        assert_finds(&run, Code::Damaged, &format!("at byte {}", size_with(4)));
    }
}

#[test]
fn zeros_between_records_are_reported_and_passed_over() {
    let (mut bytes, all) = ten_points();
    bytes.splice(size_with(3)..size_with(3), [0; 4096]);
    let run = only_run(&[file(NAME, bytes)]);
    assert_eq!(points(&run, "loss"), all);
    assert_finds(&run, Code::Damaged, &format!("{NAME} has bytes that are no record"));
    assert_finds(&run, Code::Damaged, &format!("at byte {}", size_with(3)));
}

#[test]
fn records_longer_than_the_buffer_are_passed_over() {
    let mut bytes = event_file(0.0, &["loss"], 0..5000);
    // Field 4 is a graph.
    let mut graph = vec![0x22];
    prost::encode_length_delimiter(1 << 20, &mut graph).unwrap();
    graph.resize(graph.len() + (1 << 20), 7);
    record::append(&mut bytes, &graph);
    bytes.extend(event_file(0.0, &["loss"], 5000..9000));
    let run = only_run(&[file(NAME, bytes)]);
    assert!(points(&run, "loss").into_iter().eq((0..9000).map(|step| (step, step as f64))));
    assert_eq!(run.findings, []);
}

#[test]
fn a_resumed_run_replaces_the_steps_it_repeats() {
    let (first, second) = (event_file(0.0, &["r"], tens(10, 150)), event_file(0.5, &["r"], tens(110, 200)));
    let want: Vec<_> = tens(10, 200).map(|step| (step, step as f64 + if step > 100 { 0.5 } else { 0.0 })).collect();
    let in_one = only_run(&[file(NAME, [&first[..], &second].concat())]);
    // The names are in the wrong order, as they are when the later file comes from another host.
    let in_two = only_run(&[file("b.tfevents", first), file("a.tfevents", second)]);
    for run in [in_one, in_two] {
        assert_eq!(points(&run, "r"), want);
        assert_finds(&run, Code::Restarted, "step 110");
        assert_finds(&run, Code::Restarted, "replaced 5 earlier ones");
    }
}

#[test]
fn two_live_writers_in_a_folder_are_one_run() {
    let older = file("a.tfevents", event_file(0.0, &["loss"], tens(10, 500)));
    let run = only_run(&[older, file("b.tfevents", event_file(1.0, &["reward"], tens(10, 50)))]);
    assert_eq!((points(&run, "loss").len(), points(&run, "reward").len()), (50, 5));
    assert_eq!(run.findings, []);
}

#[test]
fn trainings_in_one_folder_stay_apart() {
    let on_a_grid = [tens(10, 100).collect::<Vec<_>>(), tens(10, 100).collect()];
    let by_episode = [vec![12, 30, 55, 71, 99], vec![25, 41, 60, 88, 104]];
    for [first, second] in [on_a_grid, by_episode] {
        let files = [(0.0, first), (500.0, second)]
            .map(|(delay, steps)| file(&format!("{delay}.tfevents"), event_file(delay, &["r", "x"], steps)));
        let runs = runs(&files);
        assert_eq!(names(&runs), ["side#1", "side#2"]);
        assert_finds(&runs[0], Code::Restarted, "training 1 of 2");
        let filtered = runs_with(&files, &Options { series: vec!["other".into()], ..Options::default() });
        assert_eq!(names(&filtered), names(&runs));
    }
}

#[test]
fn a_spike_among_many_points_is_exported() {
    let mut writer = tfevents::Writer::new(START);
    for step in 0..100_000 {
        writer.summary(step, START, vec![Value::scalar("x", if step == 54_321 { 1000.0 } else { 0.0 })]);
    }
    let mut csv = Vec::new();
    crate::export::points(&runs(&[file(NAME, writer.finish())]), &mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    assert_eq!(csv.lines().count(), 1 + 100_000);
    assert!(csv.contains("side,x,54321,1000.0,"));
}

#[test]
fn a_git_lfs_pointer_is_named() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 10\n";
    assert!(refusal(&[file(NAME, pointer)]).contains("git lfs pull"));
}
