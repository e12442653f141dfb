"""The names that a protocol takes as metrics, for the help, which cannot wait for JAX to load them."""

# A test holds this list to `jaxeval.protocols.measures.MEASURES`.
METRICS = {
    "Distances": (
        "ade mse rmse min_ade min_fde ade_at_min_fde expected_error first_mode first_three heading"
    ),
    "Misses": "miss_rate nuscenes_miss_rate",
    "Probabilities": "brier brier_min_ade brier_min_fde probabilistic",
    "Likelihoods": "kde_nll gaussian_nll laplace_nll log_likelihood",
    "Whole scenes": "joint_minima worlds world_ade_at_min_fde",
    "Collisions": "collision_rate actor_collisions neighbour_collisions",
    "Maps": "off_road",
}
