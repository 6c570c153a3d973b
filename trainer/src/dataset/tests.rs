use super::arrays::{Reader, Writer};
use super::*;
use crate::env::{ActionSpace, Image};
use crate::numerics::random::normals;

const ROW_COUNT: usize = 6;

fn create_spaces(time_limit: Option<usize>) -> Spaces {
    let mut spaces = Spaces::vector(1, ActionSpace::Continuous(vec![(-1.0, 1.0)]));
    spaces.native.time_limit = time_limit;
    spaces
}

fn decode_bytes(bytes: Vec<u8>, spaces: &Spaces) -> Result<(Vec<Episode>, Vec<String>)> {
    let mut episodes = Vec::new();
    let warnings = d4rl::decode(Cursor::new(bytes), spaces, &mut episodes)?;
    Ok((episodes, warnings))
}

/// Decodes `arrays`, with observations 0 to 5, and zero rewards and actions unless they are given.
fn decode_arrays(arrays: &[(&str, [f32; ROW_COUNT])], spaces: &Spaces) -> Result<(Vec<Episode>, Vec<String>)> {
    let defaults = [
        ("observations", [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]),
        ("actions", [0.0; ROW_COUNT]),
        ("rewards", [0.0; ROW_COUNT]),
    ];
    let missing = defaults.iter().filter(|(name, _)| arrays.iter().all(|(given, _)| given != name));
    let mut writer = Writer::new();
    for (name, values) in arrays.iter().chain(missing) {
        writer.add(name, &[ROW_COUNT], values.iter().copied())?;
    }
    decode_bytes(writer.finish()?, spaces)
}

/// Each episode's observations, and whether it terminated.
fn summarize_episodes(episodes: &[Episode]) -> Vec<(Vec<u8>, bool)> {
    episodes
        .iter()
        .map(|episode| (episode.frames.iter().map(|&value| value as u8).collect(), episode.terminated))
        .collect()
}

fn create_flags(rows: &[usize]) -> [f32; ROW_COUNT] {
    std::array::from_fn(|row| rows.contains(&row).into())
}

#[test]
fn episodes_come_back_to_the_bit() {
    let episode = |(steps, terminated): (usize, bool)| {
        let draw = |seed, count| normals(seed + steps as u64, count);
        Episode { frames: draw(0, 2 * steps + 2), actions: draw(10, steps), rewards: draw(20, steps), terminated }
    };
    let spaces = Spaces::vector(2, ActionSpace::Continuous(vec![(-9.0, 9.0)]));
    let episodes = [(3, true), (1, false), (4, false)].map(episode);
    assert_eq!(decode_bytes(encode(&episodes, &spaces).unwrap(), &spaces).unwrap().0, episodes);
}

#[test]
fn done_with_timeout_is_a_truncation_and_terminal_with_timeout_is_not() {
    for (name, first_episode) in [("dones", (vec![0, 1, 2], false)), ("terminals", (vec![0, 1, 2, 2], true))] {
        let arrays = [(name, create_flags(&[2, 5])), ("timeouts", create_flags(&[2]))];
        let (episodes, _) = decode_arrays(&arrays, &create_spaces(None)).unwrap();
        assert_eq!(summarize_episodes(&episodes), [first_episode, (vec![3, 4, 5, 5], true)]);
    }
}

#[test]
fn no_transition_crosses_a_reset() {
    let no_terminals = ("terminals", create_flags(&[]));
    let shifted = ("next_observations", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    for (arrays, time_limit, warning_count) in [
        (vec![no_terminals], Some(3), 1),
        (vec![no_terminals, shifted], Some(3), 1),
        (vec![("dones", create_flags(&[2, 5]))], Some(3), 0),
        (vec![no_terminals, ("episode_starts", create_flags(&[0, 3]))], None, 0),
        (vec![no_terminals, shifted, ("timeouts", create_flags(&[2]))], None, 0),
    ] {
        let (episodes, warnings) = decode_arrays(&arrays, &create_spaces(time_limit)).unwrap();
        assert_eq!(summarize_episodes(&episodes)[0], (vec![0, 1, 2], false), "{arrays:?}");
        assert_eq!((episodes.len(), episodes[1].frames[0], warnings.len()), (2, 3.0, warning_count), "{arrays:?}");
    }
    assert!(decode_arrays(&[no_terminals], &create_spaces(None)).unwrap().1[0].contains("one episode"));
}

#[test]
fn next_observations_mark_resets_without_a_warning() {
    let arrays = [("terminals", create_flags(&[])), ("next_observations", [1.0, 2.0, 9.0, 4.0, 5.0, 9.0])];
    let (episodes, warnings) = decode_arrays(&arrays, &create_spaces(Some(3))).unwrap();
    assert_eq!(summarize_episodes(&episodes), [(vec![0, 1, 2, 9], false), (vec![3, 4, 5, 9], false)]);
    assert!(warnings.is_empty());
}

#[test]
fn actions_out_of_bounds_are_clipped_with_a_warning_or_refused() {
    let decode_action = |action: f32| {
        let arrays = [("terminals", create_flags(&[2, 5])), ("actions", [0.0, action, 0.0, 0.0, 0.0, 0.0])];
        let (episodes, warnings) = decode_arrays(&arrays, &create_spaces(None))?;
        anyhow::Ok((episodes[0].actions[1], warnings.len()))
    };
    assert_eq!([1.001, -1.5].map(|action| decode_action(action).unwrap()), [(1.0, 0), (-1.0, 1)]);
    assert!(decode_action(30.0).unwrap_err().to_string().contains("is 30 in row 1, outside the bounds -1 to 1"));
}

#[test]
fn discrete_actions_are_stored_as_the_environment_takes_them() {
    let indexed = Spaces::vector(1, ActionSpace::Discrete(3));
    let mut spaces = indexed.clone();
    spaces.native.first_action = 1;
    let decode_actions = |actions| decode_arrays(&[("terminals", create_flags(&[5])), ("actions", actions)], &spaces);
    let (episodes, _) = decode_actions([1.0, 2.0, 3.0, 1.0, 1.0, 1.0]).unwrap();
    assert_eq!(episodes[0].actions[..3], [0.0, 1.0, 2.0]);
    assert!(decode_actions([0.0; ROW_COUNT]).unwrap_err().to_string().contains("from 1 to 3"));
    // The second file has indices, as version 0.1 wrote them.
    for written_with in [&spaces, &indexed] {
        assert_eq!(decode_bytes(encode(&episodes, written_with).unwrap(), &spaces).unwrap().0, episodes);
    }
}

#[test]
fn cubic_image_is_stored_in_the_environments_order() {
    let mut spaces = Spaces::image(Image { channels: 2, height: 2, width: 2, bytes: true }, ActionSpace::Discrete(2));
    spaces.native.is_channels_last = true;
    let frames = (0..16u8).map(f32::from).collect();
    let episodes = [Episode { frames, actions: vec![0.0], rewards: vec![0.0], terminated: false }];
    let bytes = encode(&episodes, &spaces).unwrap();
    let stored = Reader::open(Cursor::new(&bytes)).unwrap().array(&["observations"]).unwrap().unwrap();
    assert_eq!(stored.values, [0.0, 4.0, 1.0, 5.0, 2.0, 6.0, 3.0, 7.0]);
    assert_eq!(decode_bytes(bytes, &spaces).unwrap().0, episodes);
}
