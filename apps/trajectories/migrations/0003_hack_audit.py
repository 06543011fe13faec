import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_workbench"),
        ("trajectories", "0002_board"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="hackflag",
            name="attempt",
            field=models.PositiveIntegerField(help_text="Null if an audit of stored rollouts raised it.", null=True),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="category",
            field=models.CharField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="context",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="key",
            field=models.CharField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="review",
            field=models.CharField(
                choices=[("open", "Open"), ("confirmed", "Confirmed"), ("dismissed", "Dismissed")],
                default="open",
                help_text="What an operator made of it.",
            ),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="reviewed",
            field=models.DateTimeField(help_text="When its review last changed.", null=True),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="reviewer",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="segment",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="hackflag",
            name="sequence",
            field=models.ForeignKey(
                help_text="Its rollout, while that is kept.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="flags",
                to="trajectories.storedsequence",
            ),
        ),
        migrations.AddField(
            model_name="storedsequence",
            name="key",
            field=models.CharField(blank=True, default="", help_text="What hack flags call it, within its attempt."),
        ),
        migrations.AddIndex(
            model_name="hackflag",
            index=models.Index(fields=["run", "step"], name="trajectorie_run_id_febe30_idx"),
        ),
        migrations.AddIndex(
            model_name="hackflag",
            index=models.Index(fields=["run", "reviewed"], name="trajectorie_run_id_60514f_idx"),
        ),
    ]
