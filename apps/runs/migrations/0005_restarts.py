from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0004_workbench'),
    ]

    operations = [
        migrations.AddField(
            model_name='attempt',
            name='doubted',
            field=models.DateTimeField(help_text='Since when it has been silent though the server answers.', null=True),
        ),
        migrations.AddField(
            model_name='attempt',
            name='is_transient',
            field=models.BooleanField(default=False, help_text='It failed in a way that a restart may cure.'),
        ),
        migrations.AddField(
            model_name='run',
            name='restart_at',
            field=models.DateTimeField(help_text='After a failure, it waits in the queue until then.', null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='restarts',
            field=models.PositiveIntegerField(default=0, help_text='In a row, with no new checkpoint between them.'),
        ),
    ]
