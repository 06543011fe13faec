"""Tells which of verl's other settings have no effect on learning."""

import re

from runtime.spec.counterparts import ACTOR, CORRECTION, MODEL, OPTIM, ROLLOUT

# Whole sections, and then words that mark a setting as one of hardware, speed or logging wherever they stand.
_SECTIONS = rf"""
    hydra ray_kwargs ray_init global_profiler transfer_queue model_engine rollout\.n_gpus_per_node rollout\.nnodes
    actor_rollout_ref\.(hybrid_engine|nccl_timeout)
    actor_rollout_ref\.ref\.(?!model\.)\w+
    {ACTOR}\.(checkpoint|strategy|model_engine|use_prefix_grouper|use_rollout_log_probs|rollout_n|calculate_\w+)
    {ACTOR}\.(fsdp_config|megatron|veomni|engine|torchtitan|mindspeed)(?!.*(qat|fp8|fp4|_loss|freeze|dropout|router_))\..*
    {OPTIM}\.(total_training_steps|optimizer_impl|use_checkpoint_opt_param_scheduler|\w+_dtype|use_layer_wise\w+)
    {MODEL}\.(use_shm|use_liger|tiled_mlp|trust_remote_code|override_config\.attn_implementation|lora\.merge)
    {MODEL}\.mtp\.(enable_rollout|method|\w*speculative\w+)
    {ROLLOUT}\.(name|mode|load_format|layered_summon|enforce_eager|free_cache_engine|max_model_len|max_num_\w+|dtype)
    {ROLLOUT}\.(enable_(chunked_prefill|prefix_caching|sleep_mode)|scheduling_policy|multi_stage_wake_up|trace|seed)
    {ROLLOUT}\.(checkpoint_engine|prometheus|disaggregation|skip_tokenizer_init|calculate_log_probs|disable_log_stats)
    {ROLLOUT}\.(engine_kwargs(?!.*(cache_dtype|quantization|generation_config))|layer_name_map|update_weights_bucket_megabytes|full_determinism|moe_load_balance_metrics_interval)
    {ROLLOUT}\.multi_turn\.tokenization_sanity_check_mode
    data\.(return_\w+|use_shm|trust_remote_code|val_batch_size|gen_batch_size|validation_shuffle)
    algorithm\.filter_groups\.max_inflight_gen_batches
    reward\.reward_kwargs\.overlong_buffer_cfg\.log
    trainer\.(logger|project_name|experiment_name|log_val_generations|\w+_dir|device|balance_batch|val_before_train)
    trainer\.(resume_mode|del_local_ckpt_after_load|max_\w*ckpt_to_keep|esi_redundant_time|ray_\w+|use_v1|use_legacy\w+)
    trainer\.v1\.(colocate_async|separate_async)
"""
_WORDS = r"""
    _target_ profil offload parallel_size micro_batch_size max_token_len use_dynamic_bsz use_remove_padding
    fused_kernel torch_compile entropy_checkpointing entropy_from_logits pad_to_length gpu_memory_utilization
    cudagraph n_gpus_per_node nnodes _workers$ use_precision_aware_optimizer overlap_cpu_optimizer
    _fusion$ _implementation$ moe_router_dtype account_for_
"""
HARMLESS = re.compile("|".join([rf"^({'|'.join(_SECTIONS.split())})(\.|$)", *_WORDS.split()]))

# The value at which each of these does what Rollhouse always does.
NEUTRAL = {
    "algorithm.gamma": 1,
    "algorithm.use_pf_ppo": False,
    f"{CORRECTION}.bypass_mode": False,
    f"{CORRECTION}.loss_type": "ppo_clip",
    f"{CORRECTION}.rollout_is_batch_normalize": False,
    f"{ACTOR}.shuffle": False,
    f"{ACTOR}.data_loader_seed": 42,
    f"{OPTIM}.num_cycles": 0.5,
    f"{OPTIM}.zero_indexed_step": True,
    f"{OPTIM}.lr_warmup_init": 0,
    f"{OPTIM}.weight_decay_incr_style": "constant",
    f"{MODEL}.override_config.attention_dropout": 0,
    f"{MODEL}.override_config.embd_pdrop": 0,
    f"{MODEL}.override_config.resid_pdrop": 0,
    f"{MODEL}.lora.dropout": 0,
    f"{ROLLOUT}.do_sample": True,
    f"{ROLLOUT}.ignore_eos": False,
    f"{ROLLOUT}.over_sample_rate": 0,
    f"{ROLLOUT}.logprobs_mode": "processed_logprobs",
    f"{ROLLOUT}.agent.default_agent_loop": "single_turn_agent",
    "data.shuffle": True,
    "data.train_max_samples": -1,
    "data.reward_fn_key": "data_source",
    "data.image_patch_size": 14,
    "reward.reward_manager.source": "register",
    "reward.reward_manager.module.name": "custom_reward_manager",
    "reward.sandbox_fusion.max_concurrent": 64,
    "reward.sandbox_fusion.memory_limit_mb": 1024,
    "trainer.critic_warmup": 0,
    "trainer.val_only": False,
    "trainer.v1.sampler.max_off_policy_strategy": "drop",
    "trainer.v1.sampler.sync_refill_failed_groups": False,
}
