use std::collections::BTreeMap;

use super::*;
use crate::engine::tests::engines;
use crate::env::ActionSpace;
use crate::spec::tests::training_of;

fn opened(settings: &[&str], frames: usize, model: &mut Model) -> Replay {
    let spaces = Spaces { observations: frames, frames, ..Spaces::vector(1, ActionSpace::Discrete(1000)) };
    let mut replay = Replay::new(&training_of("dqn-cartpole", settings), &spaces);
    replay.open(model);
    replay
}

/// Every frame is a serial number, and the plain list of episodes beside the ring says what each batch must hold.
#[test]
fn a_batch_holds_what_happened_across_environments_episode_ends_and_overwriting() {
    for (make, seed) in engines().iter().flat_map(|make| (0..12).map(move |seed| (make, seed))) {
        let mut stream = Stream::from_seed(seed);
        let (frames, n_step, prioritized) = (1 + stream.below(4), 1 + stream.below(4), seed % 2 == 0);
        let settings = [format!("replay.n_step={n_step}"), format!("replay.prioritized={prioritized}")];
        let fixed = ["envs=3", "gamma=0.5", "replay.capacity=70", "replay.batch=40", "replay.reward_scale=2"];
        let mut model = Model::new(make(), 0);
        let mut replay = opened(&[&fixed[..], &[&settings[0], &settings[1]]].concat(), frames, &mut model);
        let mut episodes: Vec<(Vec<f32>, Ending)> = Vec::new();
        let mut playing = [None; 3];
        let (mut serial, mut sample) = (0.0, Sample::default());
        for step in 0..400 {
            let env = step % 3;
            let episode = *playing[env].get_or_insert_with(|| {
                serial += 1.0;
                replay.begin(&mut model, env, &vec![serial; frames]);
                episodes.push((vec![serial], Ending::Continues));
                episodes.len() - 1
            });
            let ending = [Ending::Terminated, Ending::Truncated].get(stream.below(14)).copied().unwrap_or_default();
            let from = *episodes[episode].0.last().unwrap();
            serial += 1.0;
            replay.add(&mut model, env, &[from], -from, ending, &vec![serial; frames]);
            episodes[episode].0.push(serial);
            episodes[episode].1 = ending;
            playing[env].take_if(|_| ending != Ending::Continues);
            if step < 20 {
                continue;
            }

            replay.sample(&mut stream, 0, &mut sample);
            let stored = model.stored(0..replay.frames());
            let seen = |places: &[u32], row: usize| {
                Vec::from_iter(places[row * frames..][..frames].iter().map(|&at| stored[at as usize]))
            };
            for (row, action) in sample.actions.iter().enumerate() {
                let (serials, ending) = episodes.iter().find(|(serials, _)| serials.contains(action)).unwrap();
                let first = serials.iter().position(|serial| serial == action).unwrap();
                let last = (first + n_step).min(serials.len() - 1);
                assert!(last > first && (last == first + n_step || *ending != Ending::Continues));
                let stack = |at: usize| Vec::from_iter((0..frames).rev().map(|back| serials[at.saturating_sub(back)]));
                assert_eq!((seen(&sample.states, row), seen(&sample.next_states, row)), (stack(first), stack(last)));
                let weight = |steps: usize| 1.0 / (1 << steps) as f32;
                assert_eq!(
                    sample.rewards[row],
                    (first..last).map(|at| -2.0 * serials[at] * weight(at - first)).sum::<f32>()
                );
                let ended = last == serials.len() - 1 && *ending == Ending::Terminated;
                assert_eq!(sample.discounts[row], if ended { 0.0 } else { weight(last - first) });
            }
        }
        let kept: Vec<Vec<f32>> = replay.episodes(&model).into_iter().map(|episode| episode.frames).collect();
        let recent =
            |(serials, _): &(Vec<f32>, _)| Vec::from_iter(serials.iter().copied().filter(|&old| old > serial - 70.0));
        let mut wanted: Vec<Vec<f32>> = episodes.iter().map(recent).filter(|serials| serials.len() > 1).collect();
        wanted.sort_by(|a, b| a[0].total_cmp(&b[0]));
        assert_eq!(kept, wanted);
    }
}

#[test]
fn transitions_are_drawn_by_priority_and_weighted_to_undo_it() {
    let settings = ["replay.prioritized=true", "replay.priority_exponent=0.5", "replay.importance_steps=10"];
    let mut model = Model::new(crate::engine::tests::fused(), 0);
    let mut replay = opened(&settings, 1, &mut model);
    replay.begin(&mut model, 0, &[0.0]);
    (0..3).for_each(|_| replay.add(&mut model, 0, &[0.0], 0.0, Ending::Continues, &[0.0]));
    replay.reprioritize(&Sample { places: vec![0, 1, 2], ..Sample::default() }, &[1.0, -4.0, 25.0]);
    // The newest gets the highest priority so far, which makes them 1, 2, 5 and 5.
    replay.add(&mut model, 0, &[0.0], 0.0, Ending::Continues, &[0.0]);
    let (mut stream, mut sample, mut shares) = (Stream::from_seed(0), Sample::default(), BTreeMap::new());
    for _ in 0..200 {
        replay.sample(&mut stream, 10, &mut sample);
        for (&place, &weight) in sample.places.iter().zip(&sample.weights) {
            assert!((weight - [1.0, 0.5, 0.2, 0.2][place as usize]).abs() < 1e-5);
            *shares.entry(place).or_insert(0.0) += 13.0 / (200 * sample.places.len()) as f32;
        }
    }
    crate::engine::tests::assert_close(&Vec::from_iter(shares.into_values()), &[1.0, 2.0, 5.0, 5.0], 0.01);
}

#[test]
fn a_state_that_no_run_could_reach_is_refused() {
    let mut model = Model::new(engines()[0](), 0);
    let mut replay = opened(&["envs=1", "replay.capacity=20"], 1, &mut model);
    replay.begin(&mut model, 0, &[0.0]);
    (0..24).for_each(|_| replay.add(&mut model, 0, &[1.0], 0.0, Ending::Continues, &[0.0]));
    let sound = replay.state().clone();
    let faults: [fn(&mut ReplayState); 5] = [
        |state| state.open[0] = 5,
        |state| state.slots[9].next = 8,
        |state| state.slots[9].previous = 20,
        |state| state.actions[3] = 1000.0,
        |state| state.written = 7,
    ];
    for spoil in faults {
        let mut state = sound.clone();
        spoil(&mut state);
        assert!(replay.restore(state).is_err());
    }
    replay.restore(sound).unwrap();
}
