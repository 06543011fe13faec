import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('runs', '0003_board'),
    ]

    operations = [
        migrations.CreateModel(
            name='Tag',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField()),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='tags', to='runs.run')),
            ],
        ),
        migrations.CreateModel(
            name='Chunk',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('points', models.BinaryField(help_text='An array of POINT.')),
                ('sealed', models.BooleanField(db_default=False, help_text='Large enough to be left alone.')),
                ('attempt', models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='chunks', to='runs.attempt')),
                ('tag', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.CASCADE, related_name='chunks', to='metrics.tag')),
            ],
        ),
        migrations.CreateModel(
            name='Alert',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('stall', 'Stall'), ('non_finite', 'Non-finite value'), ('entropy_collapse', 'Entropy collapse'), ('expert_collapse', 'Expert collapse'), ('mismatch', 'Rising train-inference mismatch'), ('invalid_rate', 'Rising invalid rate'), ('hacks', 'Hacks above the line')])),
                ('text', models.TextField(help_text='It names no source, so that a public page can show it.')),
                ('tag', models.CharField(blank=True)),
                ('step', models.PositiveIntegerField()),
                ('last_step', models.PositiveIntegerField(help_text='The last step at which it was seen.')),
                ('raised', models.DateTimeField()),
                ('cleared', models.DateTimeField(null=True)),
                ('owed_to_webhook', models.BooleanField(default=False)),
                ('run', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='alerts', to='runs.run')),
            ],
            options={
                'constraints': [models.UniqueConstraint(condition=models.Q(('cleared', None)), fields=('run', 'kind'), name='one_open_alert')],
            },
        ),
        migrations.CreateModel(
            name='ExpertLoad',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('step', models.PositiveIntegerField()),
                ('layers', models.JSONField()),
                ('counts', models.BinaryField(help_text='An array of COUNT, [layers, experts].')),
                ('attempt', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='expert_loads', to='runs.attempt')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('attempt', 'step'), name='one_expert_load_per_step')],
            },
        ),
        migrations.AddConstraint(
            model_name='tag',
            constraint=models.UniqueConstraint(fields=('run', 'name'), name='one_tag_per_name'),
        ),
        migrations.AddIndex(
            model_name='chunk',
            index=models.Index(condition=models.Q(('sealed', False)), fields=['attempt'], name='open_chunks'),
        ),
        # Floats hardly compress, and a chunk is quickest to write and read in its own row.
        migrations.RunSQL(
            "ALTER TABLE metrics_chunk ALTER points SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160)",
            migrations.RunSQL.noop,
        ),
    ]
