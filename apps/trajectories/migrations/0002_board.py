import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0003_board'),
        ('trajectories', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='HackFlag',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('time', models.DateTimeField()),
                ('step', models.PositiveIntegerField()),
                ('source', models.CharField()),
                ('harness', models.CharField()),
                ('verdict', models.CharField(help_text='attempt or confirmed.')),
                ('auditor', models.CharField(blank=True)),
                ('task', models.CharField(blank=True)),
                ('evidence', models.TextField(blank=True)),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='hack_flags', to='runs.run')),
            ],
            options={
                'indexes': [models.Index(fields=['run', 'id'], name='trajectorie_run_id_ad96ad_idx')],
            },
        ),
    ]
