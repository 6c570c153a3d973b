//! Each loss and its gradient against autograd.

use tch::{Kind, Reduction, Tensor};

use super::autograd_tests::{joined, matrix, variable};
use super::download;
use crate::algorithm::distribution::{Distribution, Scores};
use crate::algorithm::losses;
use crate::algorithm::squashed::{self, Draws};
use crate::engine::tests::assert_close;
use crate::numerics::random::normals;

#[test]
fn ppos_policy_loss_matches_autograd_for_both_distributions() {
    let (rows, width, clip, entropy_weight) = (50, 3, 0.2, 0.3);
    let (heads, advantages, log_stds) = (normals(1, rows * width), normals(2, rows), [0.4, -0.6, 0.1]);
    for discrete in [true, false] {
        let (head, log_std) = (variable(&heads, rows), variable(&log_stds, 1));
        let (distribution, actions, log_probs, entropy): (_, Vec<f32>, Tensor, Tensor) = if discrete {
            let actions: Vec<f32> = (0..rows).map(|row| (row % width) as f32).collect();
            let logs = head.log_softmax(1, Kind::Float);
            let chosen = logs.gather(1, &matrix(&actions, rows).to_kind(Kind::Int64), false);
            (Distribution::Categorical(width), actions, chosen, -(logs.exp() * logs).sum(Kind::Float) / rows as f64)
        } else {
            let actions = normals(3, rows * width);
            let constant = 0.5 * libm::log(std::f64::consts::TAU);
            let each: Tensor = -0.5 * ((matrix(&actions, rows) - &head) / log_std.exp()).square() - &log_std - constant;
            let entropy = (&log_std + 0.5 + constant).sum(Kind::Float);
            (Distribution::gaussian(&log_stds, width), actions, each.sum_dim_intlist(1, true, Kind::Float), entropy)
        };
        let old = download(&(&log_probs + matrix(&normals(4, rows), rows) * 0.3));
        let ratio = (&log_probs - matrix(&old, rows)).exp();
        let gain = |ratio: &Tensor| ratio * matrix(&advantages, rows);
        let loss = -gain(&ratio).minimum(&gain(&ratio.clamp(1.0 - clip, 1.0 + clip))).mean(Kind::Float);
        (&loss - &entropy * entropy_weight).backward();
        let kl = (&ratio - 1.0 - ratio.log()).mean(Kind::Float);
        let outside = (&ratio - 1.0).abs().gt(clip).to_kind(Kind::Float).mean(Kind::Float);

        let (mut scores, mut by_log_prob, mut by_head) = (Scores::default(), vec![0.0; rows], vec![0.0; rows * width]);
        distribution.score(&heads, &actions, &[], &mut scores);
        let ours = losses::clipped_surrogate(&scores.log_probs, &old, &advantages, clip as f32, &mut by_log_prob);
        let by_log_std = distribution.backward(&scores, &by_log_prob, -entropy_weight as f32, &mut by_head);
        assert!(ours.clip_fraction > 0.2 && ours.clip_fraction < 0.8);
        assert_close(
            &[ours.loss, ours.kl, ours.clip_fraction, scores.entropy],
            &joined(&[loss, kl, outside, entropy], Tensor::detach),
            1e-5,
        );
        assert_close(&by_head, &download(&head.grad()), 1e-5);
        assert_close(&by_log_std, &if discrete { Vec::new() } else { download(&log_std.grad()) }, 1e-5);
    }
}

#[test]
fn the_value_loss_matches_autograd_with_and_without_clipping() {
    let (values, old, targets) = (normals(1, 60), normals(2, 60), normals(3, 60));
    for clip in [None, Some(0.7)] {
        let value = variable(&values, 60);
        let error = |value: &Tensor| (value - matrix(&targets, 60)).square();
        let held = |clip: f64| matrix(&old, 60) + (&value - matrix(&old, 60)).clamp(-clip, clip);
        let loss =
            clip.map_or_else(|| error(&value), |clip| error(&value).maximum(&error(&held(clip)))).mean(Kind::Float);
        loss.backward();
        let mut gradients = vec![0.0; 60];
        let ours = losses::value_error(&values, &old, &targets, clip.map(|clip| clip as f32), &mut gradients);
        assert_close(&[ours], &download(&loss), 1e-5);
        assert_close(&gradients, &download(&value.grad()), 1e-5);
    }
}

/// Holds our loss and gradient to those of `loss`, a function of `input`.
#[track_caller]
fn assert_same(ours: f32, gradients: &[f32], loss: &Tensor, input: &Tensor) {
    loss.backward();
    assert_close(&[ours], &download(loss), 1e-4);
    assert_close(gradients, &download(&input.grad()), 1e-4);
}

#[test]
fn the_weighted_huber_loss_through_dueling_heads_matches_autograd() {
    let (advantages, values, weights) =
        (normals(1, 60), normals(2, 20), Vec::from_iter(normals(3, 60).iter().map(|x| x.abs())));
    for knee in [1.0, 1e9] {
        let (advantage, value) = (variable(&advantages, 20), variable(&values, 20));
        let q = &value + &advantage - advantage.mean_dim(1, true, Kind::Float);
        let loss = (q.huber_loss(&q.zeros_like(), Reduction::None, knee) * matrix(&weights, 20)).mean(Kind::Float);
        let (mut errors, mut gradients) = (advantages.clone(), vec![0.0; 60]);
        losses::join_dueling(&mut errors, &values);
        let ours = losses::huber(&errors, &weights, knee as f32, &mut gradients);
        let by_value = losses::split_dueling(&mut gradients, 3);
        assert_same(ours, &gradients, &loss, &advantage);
        assert_close(&by_value, &download(&value.grad()), 1e-5);
    }
}

#[test]
fn the_lesser_critic_and_the_conservative_gap_match_autograd() {
    let (values, log_densities) = (normals(1, 50), normals(2, 40));
    let both = variable(&values, 2);
    let (ours, gradients) = losses::negated_minimum(&values[..25], &values[25..]);
    assert_same(ours, &gradients.concat(), &-both.min_dim(0, false).0.mean(Kind::Float), &both);

    let (q, mut gradients) = (variable(&values, 10), vec![0.0; 50]);
    let soft_maximum = (q.narrow(1, 1, 4) * 3.0 - matrix(&log_densities, 10)).logsumexp(1, true) / 3.0;
    let ours = losses::conservative_gap(&values, &log_densities, 3.0, &mut gradients);
    assert_same(ours, &gradients, &(soft_maximum - q.narrow(1, 0, 1)).mean(Kind::Float), &q);
}

#[test]
fn the_squashed_policys_losses_match_autograd() {
    let (rows, width) = (30, 2);
    let (mut heads, noise, by_action) =
        (normals(1, 2 * rows * width), normals(2, rows * width), normals(3, rows * width));
    // Mostly away from where tanh saturates and 32 bits run out, with one `ln σ` beyond its limit.
    heads.iter_mut().for_each(|number| *number *= 0.4);
    let noise: Vec<f32> = noise.iter().enumerate().map(|(at, noise)| if at == 0 { 0.1 } else { 0.7 * noise }).collect();
    heads[width] = 2.5;
    let parts = |head: &Tensor| (head.narrow(1, 0, 2), head.narrow(1, 2, 2).clamp(-20.0, 2.0));
    let log_prob = |head: &Tensor, unsquashed: &Tensor| {
        let (mean, log_std) = parts(head);
        let gaussian: Tensor =
            -0.5 * ((unsquashed - mean) / log_std.exp()).square() - log_std - 0.5 * libm::log(std::f64::consts::TAU);
        (gaussian - (-unsquashed.tanh().square() + 1.0 + 1e-6).log()).sum(Kind::Float)
    };

    let head = variable(&heads, rows);
    let (mean, log_std) = parts(&head);
    let unsquashed = mean + log_std.exp() * matrix(&noise, rows);
    let draws = Draws::new(&heads, width, noise.clone());
    let ours = draws.actions.iter().zip(&by_action).map(|(a, b)| a * b).sum::<f32>()
        + 0.3 * draws.log_probs.iter().sum::<f32>();
    let loss = (unsquashed.tanh() * matrix(&by_action, rows)).sum(Kind::Float) + log_prob(&head, &unsquashed) * 0.3;
    assert_same(ours, &draws.backward(&by_action, 0.3), &loss, &head);

    let (head, recorded, mut gradients) =
        (variable(&heads, rows), matrix(&noise, rows).clamp(-1.0, 1.0), vec![0.0; heads.len()]);
    let ours = squashed::imitation_loss(&heads, &download(&recorded), width, &mut gradients);
    assert_same(ours, &gradients, &(-log_prob(&head, &recorded.clamp(-0.995, 0.995).atanh()) / rows as f64), &head);
}
