//! A few seeds. `scripts/simulate` runs many, optimised.

#[test]
fn the_promises_hold_in_every_simulated_fleet() {
    let failures = weir_sim::run_all(0..48);
    assert!(failures.is_empty(), "replay a seed with scripts/simulate: {failures:#?}");
}

#[test]
fn a_seed_always_plays_the_same() {
    for seed in 0..12 {
        assert!(weir_sim::history(seed) == weir_sim::history(seed), "seed {seed}");
    }
}
