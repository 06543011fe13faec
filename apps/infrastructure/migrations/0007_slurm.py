from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("infrastructure", "0006_judge_senses"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="slurm",
            field=models.JSONField(help_text="A dump of its `SlurmSettings`. Null for a Ray cluster.", null=True),
        ),
    ]
